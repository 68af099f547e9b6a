"""DDP and FSDP, as variants and around a model that arrives in them."""

import subprocess
import sys
import textwrap

import pytest

from gradharness.core import runner_names
from gradharness.core.errors import InputError
from gradharness.core.result import Status

NET = """
    class Net(torch.nn.Sequential):
        def forward(self, x): return self[2](self[1](self[0](x)))
"""
MODEL = f"""{NET}
    fn = Net(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 3))
    CALLS = ["grad", "no_grad", "grad"]
    def make_inputs(): return (torch.randn(5, 2),)
"""
OWN = """
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    fully_shard(fn[0]), fully_shard(fn)
"""
CHECK = f"""
import sys, torch, gradharness
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
{textwrap.dedent(NET)}
model = Net(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 3))
if sys.argv[1] == "fsdp":
    fully_shard(model[0]), fully_shard(model)
else:
    model = torch.nn.parallel.DistributedDataParallel(model)
runners = ["aot_eager", "compile:planted:gradient"]
report = gradharness.check(model, torch.randn(5, 2), runners=runners)
print(report)
assert list(report.results["status"]) == ["agree", "mismatch"]
assert set(report.mismatches["aspect"]) == {{"gradient"}}
"""


def test_a_module_is_wrapped_only_once():
    with pytest.raises(InputError, match="would wrap the module twice"):
        runner_names.canonical("inductor+DDP+fsdp")


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
@pytest.mark.parametrize(
    ("fault", "status"), [("", Status.AGREE), ("gradients_tenth_off", Status.MISMATCH)]
)
def test_a_wrong_gradient_shows_under_a_wrapper(evaluate, wrapper, fault, status):
    case = f"import os; os.environ['FAULT'] = {fault!r}\nif True:" + MODEL
    case = case.replace("fn = Net", "fn = torch.nn.Sequential")  # on which dynamo would not start
    outcome = evaluate(case, f"compile:chosen:backend+{wrapper}")
    assert outcome.status is status, outcome.detail
    wrong = {(m.call, m.aspect) for m in outcome.mismatches if m.where == "fn.2.weight"}
    assert wrong == ({(0, "gradient"), (2, "gradient")} if fault else set())


@pytest.mark.slow
def test_a_wrong_gradient_shows_in_a_case_that_shards_itself(with_fault):
    assert with_fault(MODEL + OWN, "").status is Status.AGREE
    wrong = {m.where for m in with_fault(MODEL + OWN, "gradients_tenth_off").mismatches}
    assert {"fn.0.weight", "fn.2.weight"} <= wrong


@pytest.mark.slow
@pytest.mark.integration
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_check_takes_a_model_that_is_wrapped(tmp_path, wrapper):
    (script := tmp_path / "script.py").write_text(CHECK)
    done = subprocess.run([sys.executable, script, wrapper], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_the_repro_of_a_fault_that_needs_the_wrapper(
    cli, write_case, tmp_path, wrapper, repros_are_run
):
    backend = """
        import torch
        import planted
        def backend(graph, inputs):
            return planted.gradient(graph, inputs) if torch.distributed.is_initialized() else graph
    """
    write_case("faulty.py", backend)
    case = write_case("model.py", MODEL)
    done = cli(case.parent, "run", case, "--runner", runner := f"compile:faulty:backend+{wrapper}")
    assert done.table("findings")[["runner", "repro_confirmed"]].to_numpy().tolist() == [
        [runner, "yes"]
    ]
