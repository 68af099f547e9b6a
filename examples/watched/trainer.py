"""A Transformers Trainer on distilgpt2, with evaluation between steps.

python trainer.py [BACKEND]
"""

import sys
import tempfile

import torch
import transformers

transformers.set_seed(0)
model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
data = [{"input_ids": row, "labels": row} for row in torch.randint(50257, (8, 32))]
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        torch_compile=True,
        torch_compile_backend=sys.argv[1] if sys.argv[1:] else "inductor",
        max_steps=4,
        eval_strategy="steps",
        eval_steps=2,
        logging_steps=1,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=2,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:4])
    trainer.train()
for entry in trainer.state.log_history[:-1]:
    print(f"loss {entry['step']}: {entry.get('loss', entry.get('eval_loss'))!r}")
