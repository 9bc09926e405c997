"""`torch.cuda.default_generators` holds the very generator that the GPU draws from."""

import torch


def test_it_is_seeded_and_advanced_with_the_device(target):
    generator = torch.cuda.default_generators[0]
    torch.manual_seed(11)
    assert (generator.device, generator.initial_seed()) == (torch.device("cuda:0"), 11)
    expected = [torch.rand(4, device="cuda").tolist() for _ in range(2)]
    generator.manual_seed(11)
    assert [torch.rand(4, device="cuda", generator=each).tolist() for each in (generator, None)] == expected
    assert generator is torch.cuda.default_generators[0]
