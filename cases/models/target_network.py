"""A Q-learning step: a soft update of the target network, and a loss against its estimate."""

import torch


class Learner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.online = torch.nn.Linear(4, 3)
        self.target = torch.nn.Linear(4, 3)

    def forward(self, state, action, reward, following):
        with torch.no_grad():
            self.target.weight.lerp_(self.online.weight, 0.05)
            self.target.bias.lerp_(self.online.bias, 0.05)
            goal = reward + 0.99 * self.target(following).amax(1)
        estimate = self.online(state).gather(1, action[:, None]).squeeze(1)
        return torch.nn.functional.smooth_l1_loss(estimate, goal)


fn = Learner()


def make_inputs():
    return torch.randn(5, 4), torch.randint(3, (5,)), torch.randn(5), torch.randn(5, 4)
