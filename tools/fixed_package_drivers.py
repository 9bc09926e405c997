"""Short uses of CUDA-only packages, for check_fixed_packages.py.

    python tools/fixed_package_drivers.py NAME DEVICE

Each one makes the package place its own tensors, asserts that they are on DEVICE, and prints the numbers that it
computed as its last line. torchvision serves these packages only for image files, so a stand-in takes its place.
"""

import inspect
import json
import sys
from unittest import mock

import torch
from torch import nn


def without_torchvision():
    names = ("torchvision", "torchvision.transforms", "torchvision.utils")
    sys.modules.update({name: mock.Mock(__spec__=None) for name in names})


def bert_pytorch(device):
    from bert_pytorch import BERT
    from bert_pytorch.trainer import BERTTrainer

    rows = []
    for start in range(32):
        tokens, label = (torch.arange(8) + start) % 10 + 5, torch.zeros(8, dtype=torch.long)
        label[3], tokens[3] = tokens[3], 4
        rows.append({"bert_input": tokens, "bert_label": label, "segment_label": torch.ones_like(label), "is_next": 1})
    loader = torch.utils.data.DataLoader(rows, 16)
    choice = {"device": device} if "device" in inspect.signature(BERTTrainer).parameters else {"with_cuda": True}
    trainer = BERTTrainer(BERT(15, hidden=32, n_layers=1, attn_heads=2), 15, loader, warmup_steps=200, **choice)
    assert next(trainer.model.parameters()).device.type == device
    batch = {key: value.to(device) for key, value in next(iter(loader)).items()}

    def masked_loss():
        _, scores = trainer.model.eval()(batch["bert_input"], batch["segment_label"])
        trainer.model.train()
        return nn.functional.nll_loss(scores[:, 3], batch["bert_label"][:, 3]).item()

    before = masked_loss()
    for epoch in range(50):
        trainer.train(epoch)
    assert (after := masked_loss()) < 0.5 * before
    return [before, after]


def train(parameters, loss_of, steps=6, rate=2e-3):
    optimizer, losses = torch.optim.Adam(parameters, rate), []
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := loss_of()).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0], losses
    return losses


def lightweight_gan(device):
    without_torchvision()
    from lightweight_gan import LightweightGAN

    gan = LightweightGAN(latent_dim=16, image_size=32, fmap_max=16, rank=0)
    assert next(gan.parameters()).device.type == device
    real = torch.linspace(0, 1, 32).expand(2, 3, 32, 32).contiguous().to(device)
    fake = gan.G(torch.randn(2, 16).to(device)).detach()
    return train(gan.D.parameters(), lambda: (1 + gan.D(real)[0]).relu().mean() + (1 - gan.D(fake)[0]).relu().mean())


def pi_gan_pytorch(device):
    without_torchvision()
    from pi_gan_pytorch.pi_gan_pytorch import Generator, sample_generator

    generator = Generator(image_size=4, dim=8, dim_hidden=16, siren_num_layers=2).to(device)

    def brightness():
        torch.manual_seed(1)
        images = sample_generator(generator, 2)
        assert images.device.type == device
        return -images.mean()

    return train(generator.parameters(), brightness, rate=1e-4)


def denoising_diffusion_pytorch(device):
    without_torchvision()
    from denoising_diffusion_pytorch import denoising_diffusion_pytorch as ddpm

    model = ddpm.GaussianDiffusion(ddpm.Unet(dim=8, dim_mults=(1, 2)), timesteps=10).to(device)
    losses = []
    model.register_forward_hook(lambda _module, _inputs, loss: losses.append(loss))
    with mock.patch.object(ddpm, "Dataset", lambda *_: list(torch.rand(16, 3, 8, 8))):
        ddpm.Trainer(model, "", image_size=8, train_batch_size=16, train_lr=5e-3, train_num_steps=12).train()
    assert losses[-1].device.type == device and losses[-1] < losses[0]
    return [losses[0].item(), losses[-1].item()]


def pyhessian(device):
    from pyhessian import hessian

    inputs, targets = torch.randn(32, 4) * torch.tensor([3.0, 1, 1, 1]), torch.randn(32, 1)
    curvature = hessian(nn.Linear(4, 1, bias=False).to(device), nn.MSELoss(), data=(inputs, targets))
    (value,), ((vector,),) = curvature.eigenvalues(tol=1e-6)
    expected = torch.linalg.eigvalsh(2 * inputs.T @ inputs / 32)[-1].item()
    assert vector.device.type == device and abs(value - expected) < 1e-3 * expected
    return [value]


def pytorch_influence_functions(device):
    from pytorch_influence_functions.influence_function import s_test

    inputs, labels = torch.randn(8, 4), torch.arange(8) % 3
    model = nn.Linear(4, 3).to(device)
    weights, _ = s_test(inputs[:1], labels[:1], model, [(inputs, labels)], gpu=0, recursion_depth=3)
    assert weights.device.type == device and weights.isfinite().all()
    return weights.flatten().tolist()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    print("\n" + json.dumps(globals()[sys.argv[1]](sys.argv[2])))
