"""Three ordinary programs, which know nothing of anyccl, on two CPU ranks. Rank 0 prints their results as JSON."""

import json
import sys

import accelerate
import torch
import torch.distributed as dist
import transformers
from transformers.distributed import DistributedConfig

MODEL = "google/flan-t5-small"


def small_model():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=64, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def texts():
    tokens = torch.randint(16, (64, 8), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": row, "labels": row} for row in tokens]


def with_trainer(folder):
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, max_steps=6, logging_steps=1, learning_rate=1e-2, report_to=[], disable_tqdm=True
    )
    trainer = transformers.Trainer(small_model(), arguments, train_dataset=texts(), eval_dataset=texts())
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry] + [trainer.evaluate()["eval_loss"]]


def with_accelerate():
    accelerator, model = accelerate.Accelerator(cpu=True), small_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, batches = accelerator.prepare(model, optimizer, torch.utils.data.DataLoader(texts(), 8))
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        accelerator.backward(loss := model(**batch).loss)
        optimizer.step()
        losses += accelerator.gather(loss.detach()).tolist()
    return losses


def with_tensor_parallelism():
    styles = {"wi_0": "colwise", "wi_1": "colwise", "wo": "rowwise"}
    plan = {f"decoder.block.*.layer.*.DenseReluDense.{layer}": style for layer, style in styles.items()}
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        MODEL, dtype=torch.float32, distributed_config=DistributedConfig(tp_plan=plan)
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer("Translate to German: The house is small.", return_tensors="pt")
    with torch.profiler.profile() as profile:
        tokens = model.generate(**prompt, max_new_tokens=6, do_sample=False)
    assert any(event.name == "gloo:all_reduce" for event in profile.events())
    return tokenizer.decode(tokens[0], skip_special_tokens=True)


results = {"trainer": with_trainer(sys.argv[1]), "accelerate": with_accelerate(), "text": with_tensor_parallelism()}
results["backend"] = [dist.get_backend(), type(dist.group.WORLD._get_backend(torch.device("cpu"))).__name__]
if dist.get_rank() == 0:
    print(json.dumps(results))
dist.destroy_process_group()
