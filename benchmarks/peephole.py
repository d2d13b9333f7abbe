"""A peephole LSTM trained in torch, as a generated layer and as a loop. scaling.py prints it."""

import torch
from workloads import SPECS, in_turns, require_agreement

from nsmgen.torch import Layer


class Loop(torch.nn.Module):
    """The same cell, with merged gates and the inputs' share computed before the loop."""

    def __init__(self, layer):
        super().__init__()
        for name, pattern, gates in [
            ("from_u", "W_{}u", "ifgo"),
            ("from_h", "W_{}h", "ifgo"),
            ("bias", "W_{}", "ifgo"),
            ("peepholes", "P_{}", "ifo"),
        ]:
            parts = [layer.get_parameter(pattern.format(gate)).detach() for gate in gates]
            self.register_parameter(name, torch.nn.Parameter(torch.cat(parts)))

    def forward(self, u):
        h = c = u.new_zeros(u.shape[1], self.from_h.shape[1])
        p_i, p_f, p_o = self.peepholes.chunk(3)
        from_h, outputs = self.from_h.T, []
        for drive in torch.nn.functional.linear(u, self.from_u, self.bias).unbind():
            i, f, g, o = torch.addmm(drive, h, from_h).chunk(4, dim=1)
            i, f = torch.addcmul(i, p_i, c).sigmoid(), torch.addcmul(f, p_f, c).sigmoid()
            c = torch.addcmul(f * c, i, g.tanh())
            h = torch.addcmul(o, p_o, c).sigmoid() * c.tanh()
            outputs.append(h)
        return torch.stack(outputs), (h, c)


def training_times(width=64, batch=32, steps=256):
    """Milliseconds for a forward pass, a loss, a backward pass and a step of Adam."""
    torch.manual_seed(0)
    layer = Layer(SPECS / "peephole.nsm", batch_first=True, settings={"n_H": width})
    u, target = torch.randn(batch, steps, 4), torch.randn(batch, steps, width)
    time_major = [each.transpose(0, 1).contiguous() for each in (u, target)]
    loop = Loop(layer)
    trainers = [_trainer(layer, u, target), _trainer(loop, *time_major)]
    ours, theirs = (train().numpy() for train in trainers)
    require_agreement(
        "the layer",
        {"loss": ours, "W_ih": layer.W_ih.grad.numpy(), "P_o": layer.P_o.grad.numpy()},
        {
            "loss": theirs,
            "W_ih": loop.from_h.grad[:width].numpy(),
            "P_o": loop.peepholes.grad[-width:].numpy(),
        },
    )
    return in_turns(*trainers)


def _trainer(model, u, target):
    optimiser = torch.optim.Adam(model.parameters())

    def train():
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(model(u)[0], target)
        loss.backward()
        optimiser.step()
        return loss.detach()

    return train
