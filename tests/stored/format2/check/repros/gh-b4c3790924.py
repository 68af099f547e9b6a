# gh-b4c3790924: export: step gives teacher.weight a gradient where eager gives none
# Seen with torch 2.13.0+cpu, python 3.11.7. Exits 1 while the fault is there; --eager compiles nothing.
import inspect, linecache, os, random, subprocess, sys, tempfile, types
import torch

CASE = r'''"""What was given to gradharness.check. It lies pickled beside this file."""

from gradharness.live.parcel import unpack

CALLS = ('grad',)
RTOL = None
ATOL = None
IGNORE = ()
BACKWARD = True

fn, make_inputs = unpack(__file__, ['.', '.', '.'])

# def step(x):
#     with torch.inference_mode():
#         target = teacher(x)
#     return x * scale - target
'''
# Where the case lay and was run from, which matter only if it imports or reads files there.
PATH, FOLDER = "check/repros/objects.py", "."
LAST_CALL = 0
# The modules and tensors that fn reaches, and each output with the seed of its backward weights.
WATCHED = ["__import__('sys').modules['__main__'].teacher"]
OUTPUTS = [[3437106334, "output"]]

case = sys.modules["case"] = types.ModuleType("case")

def compiler(fn, args, kwargs):
    class Wrapper(torch.nn.Module):
        def forward(self, *inputs):
            with Substitute():
                return fn(*inputs[: len(args)], **dict(zip(kwargs, inputs[len(args) :])))

    class Substitute(torch.overrides.TorchFunctionMode):
        """Gives each operator the wrapper's traced copy of a tensor that fn reaches directly."""

        def __torch_function__(self, func, types, args=(), kwargs=None):
            def swap(value):
                return getattr(wrapper, names[id(value)]) if id(value) in names else value

            args, kwargs = torch.utils._pytree.tree_map(swap, (args, kwargs or {}))
            return func(*args, **kwargs)

    wrapper, inputs = Wrapper(), (*args, *kwargs.values())
    names = register(wrapper)
    program = torch.export.export(wrapper, inputs, strict=False)
    module = program.module()
    return lambda *args, **kwargs: module(*args, *kwargs.values())

def register(wrapper):
    names = {}
    for index, value in enumerate(eval(access, vars(case)) for access in WATCHED):
        names[id(value)] = name = f"watched_{index}"
        if isinstance(value, (torch.nn.Module, torch.nn.Parameter)):
            setattr(wrapper, name, value)
        else:
            wrapper.register_buffer(name, value)
    return names

def eager(fn, args, kwargs):
    return fn

def reseed(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)

def backward(output):
    losses = []
    for seed, access in OUTPUTS:
        try:
            value = eval(access)
        except (LookupError, AttributeError, TypeError):  # this call has no such output
            continue
        if getattr(value, "requires_grad", False):
            weights = torch.rand(value.shape, generator=torch.Generator().manual_seed(seed)) + 0.5
            losses.append((value * weights.to(value)).sum().real)
    torch.autograd.backward(losses)

def load():
    sys.path[:] = [os.path.dirname(PATH), *sys.path, FOLDER]
    case.__file__ = PATH
    linecache.cache[PATH] = (0, None, CASE.splitlines(keepends=True), PATH)
    reseed(0)
    exec(compile(CASE, PATH, "exec"), vars(case))

def inputs(index):
    for value in (eval(access, vars(case)) for access in WATCHED):
        for tensor in value.parameters() if isinstance(value, torch.nn.Module) else [value]:
            tensor.grad = None
    reseed(1000 + index)
    made = case.make_inputs(*[index][: len(inspect.signature(case.make_inputs).parameters)])
    if isinstance(made, types.SimpleNamespace):
        return made.args, made.kwargs
    return ((), made) if isinstance(made, dict) else (tuple(made), {})

def observe(compiler):
    load()
    calls, compiled = getattr(case, "CALLS", ["grad", "no_grad", "inference", "grad"]), None
    for index, mode in enumerate(calls[: LAST_CALL + 1]):
        args, kwargs = inputs(index)
        if mode != calls[LAST_CALL]:  # each mode has a build of its own
            continue
        output = raised = None

        def read():
            names = {"torch": torch, "args": args, "kwargs": kwargs, "output": output, "raised": raised}
            return eval("__import__('sys').modules['__main__'].teacher.weight.grad", vars(case) | names) if index == LAST_CALL else None

        with torch.inference_mode(mode == "inference"), torch.set_grad_enabled(mode == "grad"):
            try:
                compiled = compiler(case.fn, args, kwargs) if compiled is None else compiled
                reseed(2000 + index)
                output = compiled(*args, **kwargs)
            except Exception as error:
                print(f"{compiler.__name__}, call {index}: {error!r:.300}")
                raised = error
        try:
            backward(output)
        except Exception as error:
            print(f"{compiler.__name__}, backward of call {index}: {error!r:.300}")
            raised = error
        seen = read()
    return seen

def in_own_process(side):
    with tempfile.TemporaryDirectory() as folder:
        result = os.path.join(folder, "result.pt")
        try:
            subprocess.run([sys.executable, __file__, "--side", side, result], timeout=1830.0)
        except subprocess.TimeoutExpired:
            return "hangs"
        return torch.load(result, weights_only=False) if os.path.exists(result) else "dies"

if sys.argv[1:2] == ["--side"]:
    sys.exit(torch.save(observe(globals()[sys.argv[2]]), sys.argv[3]))
expected = in_own_process("eager")
actual = in_own_process("eager" if "--eager" in sys.argv else "compiler")
print("gradient (teacher.weight), in the last call", f"eager:    {expected}", f"compiled: {actual}", sep="\n")
if isinstance(expected, str) and expected in ("dies", "hangs"):
    sys.exit(2)  # the case no longer runs in eager, so nothing was compared
try:
    torch.testing.assert_close(actual, expected, equal_nan=True)
except (AssertionError, TypeError, RuntimeError):  # the last for a tensor with no data
    sys.exit(int(torch.is_tensor(expected) or repr(actual) != repr(expected)))
