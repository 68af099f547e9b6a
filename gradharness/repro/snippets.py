"""The pieces of a repro that are the same in every one that has them."""

from gradharness.core.result import Draws

# What `worker/state/backward.py` does. A test holds the two together.
COTANGENT = """\
def cotangent(out, seed, strided):
    sizes = torch.rand(out.numel(), generator=torch.Generator().manual_seed(seed)) + 0.5
    signs = torch.arange(out.numel()) % 2 * 2 - 1
    weights = (sizes * signs).view(out.shape).to(out)
    if not strided:
        return weights
    if weights.ndim > 1:
        return weights.mT.contiguous().mT
    return torch.stack([weights, weights], -1)[..., 0]


def backward(seeded_outputs, strided):
    tracked = [(seed, out) for seed, out in seeded_outputs if out.requires_grad]
    weights = [cotangent(out, seed, strided) for seed, out in tracked]
    torch.autograd.backward([out.clone() for _, out in tracked], weights)"""
BACKWARD_FROM_ANY = [
    "leaves = torch.utils._pytree.tree_leaves(output)",
    'torch.autograd.backward([t.sum() for t in leaves if getattr(t, "requires_grad", False)])',
]
# Python's own status for an uncaught error is 1, which would mean that the fault is there.
EXIT_2_ON_ERROR = "\nsys.excepthook = lambda *error: sys.__excepthook__(*error) or sys.exit(2)"
ERROR = "repr(error)[:300]"
RETURN_ERROR = ["except Exception as error:", f"    return {ERROR}"]
NO_TF32 = "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False"
FOR_DRAWS = {
    Draws.INDUCTORS: "from gradharness.support import InductorRandom",
    Draws.EAGERS: "import torch._inductor.config\n\ntorch._inductor.config.fallback_random = True",
    Draws.PINNED: "# The two sides would draw other masks.\n"
    "torch.nn.functional.dropout = lambda x, *args, **kwargs: x * 1",
}
AS_INDUCTOR = "contextlib.nullcontext() if compiled else InductorRandom()"
# A file has state, which a run in the same process would change.
AS_REFERENCE = """\
if "--reference" in sys.argv:  # eager gets its own process, and so its own state
    print("\\n" + json.dumps(run(compiled=False)))
    sys.exit()"""
FROM_REFERENCE = [
    'reference = subprocess.check_output([sys.executable, __file__, "--reference"])',
    "expected = json.loads(reference.splitlines()[-1])",
]


def wait(device: str) -> list[str]:
    """A kernel on a GPU fails after its launch has returned."""
    return ["torch.cuda.synchronize()"] if device == "cuda" else []


def drew_nothing(device: str, seed: int) -> list[str]:
    """If eager still draws, the sides differ by chance, and that must not pass for the fault."""
    holder = "torch.cuda" if device == "cuda" else "torch"
    return [
        f'seeded = torch.Generator("{device}").manual_seed({seed})',
        f"assert compiled or {holder}.get_rng_state().equal(seeded.get_state())",
    ]
