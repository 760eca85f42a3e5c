extern "C" int ncclGetVersion(int* version) {
  *version = 22700;
  return 0;
}
