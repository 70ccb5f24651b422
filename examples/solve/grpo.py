"""Two steps of GRPO on a CPU, with the judge as the reward. Needs `pip install trl`."""

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from kerneljudge import Judge, rewards

PROBLEM = """import torch
def reference(x): return x * {factor}
def get_inputs(): return [torch.randn(8, 64)]
"""

with Judge() as judge:
    problems = [PROBLEM.format(factor=factor) for factor in (2, 3)]
    rows = [
        {"prompt": [{"role": "user", "content": judge.prompt(problem)}], "problem": problem}
        for problem in problems
    ]

settings = GRPOConfig(
    output_dir="grpo",
    use_cpu=True,
    bf16=False,
    max_steps=2,
    num_generations=2,
    per_device_train_batch_size=2,
    max_completion_length=64,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
)
GRPOTrainer(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    reward_funcs=rewards.trl(timeout=30),
    args=settings,
    train_dataset=Dataset.from_list(rows),
).train()
