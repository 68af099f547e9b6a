"""What a watched program compiled. It lies pickled beside this file."""


CALLS = ('grad',)
RTOL = None
ATOL = None
IGNORE = ()
BACKWARD = True
RAISES = False
TORCH_COMPILE = {'backend': 'aot_eager'}

from gradharness.live.replay import Replay

replay = Replay(__file__, ['/srv/project'], globals(), ['train.py'], [('grad', 0)])
fn = replay.fn


def make_inputs(call):
    return replay.inputs(call, CALLS)


# def step(x):
#     with torch.no_grad():
#         target = norm(x)
#     return norm(x), target
