"""shardfeed run fashion-mnist -- torchrun --standalone --nproc-per-node 2 examples/frameworks/with_accelerate.py"""

import torch
from accelerate import Accelerator

import shardfeed
from shardfeed.integrations.accelerate import prepare

accelerator = Accelerator(cpu=not torch.cuda.is_available())
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(28 * 28, 10))
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
loader = prepare(
    accelerator, shardfeed.Loader(batch_size=64, shuffle=True, transforms={"image": shardfeed.Normalize()})
)

for batch in loader:
    with accelerator.accumulate(model):
        loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
accelerator.save_state("checkpoint")
print("loss", loss.item())
