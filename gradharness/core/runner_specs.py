"""One record for each runner: its class, what it stands on, its variants and its repro's lines.

The classes are in `worker/runners`, since they import the compilers and the controller never does.
"""

import re
from dataclasses import KW_ONLY, dataclass, replace

from gradharness.core import patches
from gradharness.core.case import AMBIENT_MODES
from gradharness.core.patches import Patch
from gradharness.core.registry import Registry


@dataclass(frozen=True, kw_only=True)
class Lines:
    """How a repro uses a compiler, as templates. A variant's lines are added to its runner's.

    `$fn` is the function, `$module` a module around it, `$args` and `$kwargs` the first call's
    inputs, and `$inputs` all of those as one tuple. `$small` is whether they have few elements.
    `$options` are the keywords of the variants and of TORCH_COMPILE, `$as_compiled` is the function
    as its case compiles it, and in a variant `$built` is its runner's `build`.
    """

    build: str = "$built"
    # Turns what was built into something to call, which the script names `f`.
    finish: str = "$built"
    # What both sides call in place of the function, with `$module` in it.
    wrap: str = ""
    # At the top of the script.
    setup: str = ""
    before_call: str = ""
    # A context for the whole of the compiled side, backward included.
    around: str = ""
    # Expressions for how often `f` has been compiled, and for what is malformed in its graph.
    compiles: str = "0"
    defects: str = "[]"
    # Whether building makes a real call, whose effects must be undone, and takes only tensors back.
    traces: bool = False
    # Whether it traces only the module's own copies of tensors, so that `fn` must be given those.
    swaps_state: bool = False


@dataclass(frozen=True)
class Variant:
    name: str
    lines: Lines = Lines()
    _: KW_ONLY
    # Where it runs without being named, on a runner that has it in `by_default`.
    suites: tuple[str, ...] = ("standard",)
    devices: tuple[str, ...] = ("cpu", "cuda")


@dataclass(frozen=True)
class RunnerSpec:
    name: str
    # The class, as `module:name`; a module that starts with a dot is in `worker/runners`.
    implementation: str
    lines: Lines
    _: KW_ONLY
    # For a class that serves several runners, what it is given before the variants' names.
    arguments: tuple[str, ...] = ()
    # The compilers whose faults this one inherits, lowest first.
    bases: tuple[str, ...] = ()
    # A base compiler only for programs with no context, which the two take in differently.
    shares_executor_with: str = ""
    # Those that it may need. A repro has the ones that it did.
    patches: tuple[Patch, ...] = ()
    # Whether what it builds has no autograd, so that it gets only the calls with grad off.
    for_inference: bool = False
    variants: tuple[Variant, ...] = ()
    by_default: tuple[Variant, ...] = ()
    # Whether it runs when no runner is named, gets only a sample of the standard suite, and gets
    # the programs in TorchScript's subset.
    default: bool = True
    slow: bool = False
    scriptable: bool = False
    # Whether, though slow, it also gets each program that brings it a new graph.
    every_graph: bool = False
    # Whether it needs a package besides torch.
    optional: bool = False
    # Why a report of its faults is unlikely to be acted on, in a few words.
    unmaintained: str = ""

    @property
    def modes(self) -> tuple[str, ...]:
        """The ambient modes that it is called under, the plainest first."""
        return tuple(mode for mode in AMBIENT_MODES if mode != "grad" or not self.for_inference)


# Keywords of torch.compile.
OPTIONS = (Variant("fullgraph"), Variant("dynamic"))
_ONE_RANK = """\
import torch.distributed as dist
dist.init_process_group("$collectives", store=dist.HashStore(), rank=0, world_size=1)"""
# They wrap the module, on both sides.
WRAPPERS = (
    Variant(
        "ddp",
        Lines(
            setup=_ONE_RANK,
            wrap="torch.nn.parallel.DistributedDataParallel($module, find_unused_parameters=True)",
        ),
    ),
    Variant(
        "fsdp",
        Lines(
            setup=f"{_ONE_RANK}\nfrom torch.distributed.fsdp import fully_shard",
            wrap="fully_shard($module)",
        ),
    ),
)
AS_COMPILED = "as_compiled"
_CONFIG = "import torch._inductor.config\ntorch._inductor.config"
_FREEZING = Variant("freezing", Lines(setup=f"{_CONFIG}.freezing = True"))
_CUDAGRAPHS = Variant(
    "cudagraphs",
    Lines(
        setup=f"{_CONFIG}.triton.cudagraphs = True",
        before_call="torch.compiler.cudagraph_mark_step_begin()",
    ),
    suites=("standard", "gpu"),
    devices=("cuda",),
)
_WARM_CACHES = """\
def warm_caches(fn, args, kwargs):  # under the other two modes, on copies
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()
    now = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    for inference, grad in {(False, True), (False, False), (True, False)} - {now}:
        with torch.inference_mode(False):
            other, inputs, keywords = copy.deepcopy((fn, args, kwargs))
            with torch.inference_mode(inference), torch.set_grad_enabled(grad):
                output = torch.compile(other$options)(*inputs, **keywords)
            leaves = torch.utils._pytree.tree_leaves(output)
            torch.autograd.backward([t.sum() for t in leaves if getattr(t, "requires_grad", False)])
        torch.compiler.reset()"""
_CACHED = Variant(
    "cached",
    Lines(setup=_WARM_CACHES, build="warm_caches($fn, $args, $kwargs) or $built"),
    suites=(),
)
_SAVE_AND_LOAD = """\
def save_and_load(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue()))
    # The original tensors are put back, so that their gradients can be read.
    for name, tensor in program.state_dict.items():
        if tensor.requires_grad == loaded.state_dict[name].requires_grad:
            loaded.state_dict[name] = tensor
    return loaded"""
# Of all variants, only the first two here reach grad-state lines that no plain runner does.
_BOTH = ("smoke", "standard")
_EXPORT_VARIANTS = (
    Variant("decomposed", Lines(build="$built.run_decompositions()"), suites=_BOTH),
    Variant("saved", Lines(setup=_SAVE_AND_LOAD, build="save_and_load($built)"), suites=_BOTH),
    Variant("once"),
)

_DYNAMO = Lines(compiles='torch._dynamo.utils.counters["stats"]["unique_graphs"]')
_FUSER = """\
torch._C._jit_override_can_fuse_on_cpu($small)
torch._C._jit_set_te_must_use_llvm_cpu(False)"""
_THUNDER = (patches.NAMED_TENSORS, patches.PYTHON_APPLY)
_DEPRECATED = "TorchScript is deprecated"
# Its last build is of February 2026, and on torch 2.16 it cannot be imported without a patch.
_DORMANT = "Thunder has no release for the newest torch"
_PACKAGE = """\
import torch._inductor.config


def package(program):
    model = torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(program))
    # It gets the original tensors, so that what it does to them can be read.
    tensors = program.state_dict | program.constants
    own = {name: tensors[name] for name in model.get_constant_fqns() if name in tensors}
    model.load_constants(own, check_full_update=False, user_managed=True)
    return model"""


def as_the_user_named_it(runner: str) -> str:
    return re.sub(f"^{AS_COMPILED}", "torch.compile", runner)


def on_dynamo(
    name: str, backend: str, variants: tuple[Variant, ...] = (), **more: object
) -> RunnerSpec:
    """torch.compile with a backend, which torch has registered or `module:function` names."""
    module, colon, function = backend.partition(":")
    spelled = f"backends.{function}" if colon else f'"{backend}"'
    lines = replace(
        _DYNAMO,
        setup=f"import {module} as backends" if colon else "",
        build=f"torch.compile($fn, backend={spelled}$options)",
    )
    enable = f"torch._dynamo.compiled_autograd._enable(torch.compile(backend={spelled}$options))"
    backward = Lines(setup="import torch._dynamo.compiled_autograd", around=enable)
    variants = (*OPTIONS, *variants, Variant("compiled_autograd", backward), *WRAPPERS)
    spec = RunnerSpec(name, ".dynamo:TorchCompile", lines, arguments=(backend,), variants=variants)
    return replace(spec, **{"bases": ("dynamo",), **more})  # type: ignore[arg-type]


def from_plugin(name: str, implementation: str) -> RunnerSpec:
    """It exists only as a gradharness runner, so its repros import gradharness."""
    subject = "runners.Subject.of($fn, $args, $kwargs)"
    lines = Lines(
        setup="from gradharness.worker import runners",
        build=f"(built := runners.load({name!r}).build({subject})).call",
        compiles="built.compiles()",
        defects="list(built.graph_defects)",
    )
    return RunnerSpec(name, implementation, lines, default=False)


def _export(name: str, cls: str, build: str, **more: tuple[object, ...]) -> RunnerSpec:
    empty = 'all(node.op in ("placeholder", "output") for node in part.graph.nodes)'
    defects = f'[name for name, part in f.named_modules() if hasattr(part, "graph") and {empty}]'
    lines = Lines(
        build=build, finish="$built.module()", defects=defects, swaps_state="strict=False" in build
    )
    return RunnerSpec(name, f".export:{cls}", lines, variants=_EXPORT_VARIANTS, **more)  # type: ignore[arg-type]


_EXPORT = "torch.export.export($module, $inputs, strict=False)"

# Cheap runners first, so that most results arrive early.
RUNNERS = Registry(
    RunnerSpec("eager", ".eager:Eager", Lines(build="$fn"), default=False, scriptable=True),
    # Their repros use inner names, which every version has. 2.16 has no public ones.
    RunnerSpec(
        "script",
        ".script:Script",
        Lines(setup=_FUSER, build="torch.jit._script.script($fn)", before_call="$follow_training"),
        unmaintained=_DEPRECATED,
        scriptable=True,
    ),
    RunnerSpec(
        "trace",
        ".script:Trace",
        Lines(
            setup=_FUSER,
            build="torch.jit._trace.trace($module, $inputs, check_trace=False, strict=False)",
            traces=True,
        ),
        shares_executor_with="script",
        unmaintained=_DEPRECATED,
        scriptable=True,
    ),
    on_dynamo("dynamo", "eager", bases=()),
    _export("export", "Export", _EXPORT, by_default=_EXPORT_VARIANTS),
    _export(
        "reexport", "Reexport", _EXPORT.replace("$module", f"{_EXPORT}.module()"), bases=("export",)
    ),
    _export(
        "export_strict",
        "StrictExport",
        _EXPORT.replace("False", "True"),
        bases=("dynamo", "export"),
    ),
    on_dynamo("aot_eager", "aot_eager", by_default=(*OPTIONS, Variant("compiled_autograd"))),
    RunnerSpec(
        "thunder",
        ".thunder:Thunder",
        Lines(setup="import thunder", build="thunder.jit($fn)", compiles="thunder.cache_misses(f)"),
        patches=_THUNDER,
        unmaintained=_DORMANT,
        optional=True,
    ),
    RunnerSpec(
        "thunderfx",
        ".thunder:ThunderFX",
        replace(
            _DYNAMO,
            setup="import thunder.dynamo",
            build="torch.compile($fn, backend=thunder.dynamo.ThunderCompiler()$options)",
        ),
        bases=("dynamo", "thunder"),
        patches=(*_THUNDER, patches.EAGER_GRAPH_MODULES),
        unmaintained=_DORMANT,
        optional=True,
        variants=OPTIONS,
        slow=True,
    ),
    on_dynamo(
        "inductor",
        "inductor",
        bases=("dynamo", "aot_eager"),
        variants=(_FREEZING, _CUDAGRAPHS, _CACHED),
        by_default=(_FREEZING, _CUDAGRAPHS, _CACHED),
        slow=True,
        every_graph=True,
    ),
    RunnerSpec(
        "aot_inductor",
        ".aot_inductor:AotInductor",
        Lines(
            setup=_PACKAGE,
            build=f"package({_EXPORT})",
            swaps_state=True,
        ),
        bases=("export", "export+decomposed"),
        for_inference=True,
        default=False,
        slow=True,
    ),
    RunnerSpec(
        AS_COMPILED,
        ".as_compiled:AsCompiled",
        replace(_DYNAMO, build="$as_compiled"),
        bases=("dynamo",),
        variants=WRAPPERS,
        default=False,
        slow=True,
    ),
)
