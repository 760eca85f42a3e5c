#include "release/artifact/name.hpp"

#include <filesystem>

#include "release/support/error.hpp"
#include "release/support/lists.hpp"

namespace anyccl::release::artifact {

std::string_view archive_extension(std::string_view file_name) {
  return file_name.ends_with(kZstdExtension) ? kZstdExtension : file_name.ends_with(kXzExtension) ? kXzExtension : "";
}

std::optional<ArtifactName> ArtifactName::parse(std::string_view file_name) {
  const std::string_view extension = archive_extension(file_name);
  file_name.remove_suffix(extension.size());
  const Names fields = base::split(file_name, '_');
  const bool is_plain = file_name.find('/') == std::string_view::npos && base::printable(file_name) == file_name;
  if (fields.size() != 3 || has(fields, "") || file_name.ends_with('_') || !is_plain) return std::nullopt;
  return ArtifactName{fields[0], fields[1], fields[2], std::string(extension)};
}

ArtifactName ArtifactName::of_path(const std::string& path) {
  const std::filesystem::path whole = (std::filesystem::absolute(path) / "").lexically_normal().parent_path();
  const std::optional<ArtifactName> name = parse(whole.filename().string());
  if (!name) throw_error(path, " is not named NAME_COMPONENT_FAMILY, as in rccl_lib_generic, with no other underscore");
  return *name;
}

}  // namespace anyccl::release::artifact
