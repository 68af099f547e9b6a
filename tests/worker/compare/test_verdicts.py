"""Each excuse for a difference lets a right compiler pass, and still no fault behind it."""

import pytest

RELU_NET = """
    CALLS, nn = ["grad"], torch.nn
    fn = nn.Sequential(nn.Linear(200, 300), nn.ReLU(), nn.Linear(300, 100), nn.ReLU()).bfloat16()
    def make_inputs(): return (torch.randn(6, 200).bfloat16(),)
"""
QUANTISED = """
    CALLS = ["grad"]
    def fn(x):
        y = x * 11.1
        return x * (y + (y.floor() - y).detach())
    def make_inputs(): return (torch.randn(3000).half().requires_grad_(),)
"""
DROPOUT = """
    CALLS, nn = ["grad"], torch.nn
    fn = nn.Sequential(nn.Linear(12, 40), nn.Dropout(0.4), nn.Linear(40, 5))
    def make_inputs(): return (torch.randn(9, 12),)
"""
IMPORTED_DROPOUT = """
    from torch.nn.functional import dropout
    CALLS, layer = ["grad"], torch.nn.Linear(12, 40)
    def fn(x): return dropout(layer(x), 0.4)
    def make_inputs(): return (torch.randn(9, 12),)
"""
AUXILIARY_LOSS = """
    class Gated(torch.nn.Linear):
        def forward(self, x):
            self.penalty = self.weight.square().sum()
            return x * self.bias
    CALLS, fn = ["grad", "grad"], Gated(2, 2)
"""
UPDATED_NON_LEAF = """
    CALLS = ["grad", "grad"]
    def fn(x, hidden): hidden.mul_(x)
    def make_inputs():
        x = torch.rand(2, requires_grad=True)
        return x, x.exp() * 2
"""
SPECTRAL_NORM = """
    CALLS, nn = ["grad", "grad"], torch.nn
    fn = nn.Sequential(nn.utils.spectral_norm(nn.Linear(2, 3)), nn.Tanh(), nn.Linear(3, 2))
"""
LOGGED = """
    CALLS, log = ["grad"], {"sizes": []}
    def fn(x):
        y, size = x.cos(), x.detach().norm()
        log["sizes"].append(size.item())
        return y
"""
COUNTED = """
    CALLS, steps = ["grad"], torch.zeros(1)
    def fn(x):
        steps.add_(1)
        return x.cos()
"""
REBOUND = """
    CALLS, state = ["grad"], {"steps": torch.zeros(1)}
    def fn(x):
        state["steps"] += 1
        return x.cos()
"""
KEPT_CONTEXT = """
    class Meter:
        def __exit__(self, *error): ...
    CALLS, layer, meter = ["grad"], torch.nn.Linear(2, 3), Meter()
    @torch.autocast("cpu", torch.bfloat16)
    def cast(x): return layer(x)
    def fn(x):
        y, size = cast(x), x.detach().norm()
        meter.prev = size.item()
        return y
"""
PLAIN = "CALLS = ['grad', 'grad']\ndef fn(x): return x.cos()"
VIEW = "CALLS = ['grad']\ndef fn(x): return (y := x.cos()), y[0]"
MODELS = {name: text for name, text in vars().items() if name.isupper()}
IN_16_BITS = ("RELU_NET", "QUANTISED", "KEPT_CONTEXT")


@pytest.mark.parametrize("model", MODELS)
def test_a_right_compiler_agrees_and_says_how_closely(with_fault, model):
    outcome = with_fault(MODELS[model], "other_draws" if "DROPOUT" in model else "")
    assert outcome.status == "agree", outcome.detail
    breaks = ["with 1 graph break" in why for why in outcome.uncompared]
    assert breaks == [True] * ("item()" in MODELS[model]), outcome.detail
    assert 0 < outcome.resolution <= (0.1 if model in IN_16_BITS else 0.001)


@pytest.mark.parametrize(
    ("model", "fault", "symptom"),
    [
        ("RELU_NET", "gradients_negated", "gradient:wrong"),
        ("RELU_NET", "gradients_tenth_off", "gradient:wrong"),
        ("RELU_NET", "gradient_element_wrong", "gradient:wrong"),
        ("QUANTISED", "gradients_tenth_off", "gradient:wrong"),
        ("DROPOUT", "other_draws output_tenth_off", "value:wrong"),
        ("DROPOUT", "other_draws gradients_tenth_off", "gradient:wrong"),
        ("DROPOUT", "dropout_dropped", "randomness:constant"),
        ("DROPOUT", "same_mask_every_call", "randomness:constant"),
        ("DROPOUT", "dropout_not_rescaled other_draws", "randomness:distribution"),
        ("DROPOUT", "mask_redrawn_in_backward", "gradient:wrong"),
        ("DROPOUT", "mask_redrawn_in_backward other_draws", "randomness:distribution"),
        ("IMPORTED_DROPOUT", "other_draws gradients_tenth_off", "gradient:wrong"),
        ("IMPORTED_DROPOUT", "dropout_not_rescaled other_draws", "randomness:distribution"),
        ("AUXILIARY_LOSS", "scalar_gradient_negated", "gradient:wrong"),
        ("UPDATED_NON_LEAF", "run_without_grad", "gradient:wrong"),
        ("SPECTRAL_NORM", "gradients_tenth_off", "gradient:wrong"),
        ("KEPT_CONTEXT", "scalars_doubled", "mutation:wrong"),
        ("LOGGED", "scalars_doubled", "mutation:wrong"),
        ("COUNTED", "version_counters_kept", "mutation:version"),
        ("REBOUND", "buffer_updates_lost", "mutation:version"),
        ("PLAIN", "cotangent_sign_lost", "gradient:wrong"),
        ("PLAIN", "cotangent_read_as_contiguous", "gradient:wrong"),
        ("VIEW", "outputs_copied", "aliasing:lost"),
        ("PLAIN", "input_returned", "aliasing:gained"),
    ],
)
def test_a_fault_is_caught(with_fault, model, fault, symptom):
    outcome = with_fault(MODELS[model], fault)
    assert symptom in {str(mismatch.symptom) for mismatch in outcome.mismatches}, outcome.detail


@pytest.mark.parametrize(("options", "status"), [("", "agree"), ("RTOL = ATOL = 0", "mismatch")])
def test_tolerances_of_zero_ask_for_the_very_same_numbers(with_fault, options, status):
    assert with_fault(f"{options}\n{PLAIN}", "last_place_off").status == status


def test_a_float32_loss_is_only_as_exact_as_the_bfloat16_behind_it(evaluate, with_fault):
    case = """
        CALLS, layer = ["no_grad"] * 6, torch.nn.Linear(24, 7)
        def fn(x, labels):
            with torch.autocast("cpu", torch.bfloat16):
                return torch.nn.functional.cross_entropy(layer(x).tanh() * 2.3 + 0.7, labels)
        def make_inputs(): return torch.randn(50, 24), torch.randint(7, (50,))
    """
    assert evaluate(case, "inductor").status == "agree"
    assert with_fault(case, "output_tenth_off").status == "mismatch"


def test_an_operation_that_cannot_be_pinned_is_still_sampled(with_fault):
    case = """
        CALLS = ["grad"]
        def fn(x): return x * torch.empty_like(x).exponential_()
        def make_inputs(): return (torch.randn(500, requires_grad=True),)
    """
    sound = with_fault(case, "first_number_skipped")
    assert (sound.status, len(sound.uncompared)) == ("agree", 1)
    assert 0.1 <= sound.resolution < 0.5
    faulty = with_fault(case, "first_number_skipped outputs_halved")
    assert {mismatch.aspect for mismatch in faulty.mismatches} == {"randomness"}


def test_a_mask_that_backward_draws_anew_is_seen(evaluate):
    case = """
        import torch._functorch.config
        torch._functorch.config.activation_memory_budget = 0.0
        CALLS = ["grad"]
        def fn(x): return x * torch.rand_like(x).round()
        def make_inputs(): return (torch.randn(30, requires_grad=True),)
    """
    assert "gradient" in {mismatch.aspect for mismatch in evaluate(case, "aot_eager").mismatches}


def test_a_part_that_the_case_compiles_itself_is_eager_in_the_reference(with_fault):
    case = """
        import chosen
        CALLS = ["grad"]
        part = torch.compiler.disable(torch.compile(lambda x: x.cos(), backend=chosen.backend))
        def fn(x): return part(x * 2) if x.ndim else x
    """
    outcome = with_fault(case, "gradients_tenth_off")
    (found,) = outcome.mismatches
    assert found.expected.startswith(("[-0.", "[0."))
    assert found.aspect == "gradient"


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("def fn(x): return x.cos().misspelt()", "inconclusive"),
        ("RAISES = True\ndef fn(x):\n  y = x.cos()\n  print(end='')\n  y.misspelt()", "agree"),
        ("def fn(x): return x.detach() * 0", "inconclusive"),
        ("def fn(x): return (x * 2).requires_grad, (x * 2).detach()[:0]", "agree"),
    ],
)
def test_a_case_that_can_show_nothing_is_inconclusive(evaluate, text, status):
    assert evaluate(f"CALLS = ['grad']\n{text}", "dynamo").status == status


def test_a_backward_that_needs_contiguous_cotangents_gets_them(with_fault):
    case = """
        class Flat(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            backward = staticmethod(lambda ctx, g: (g.view(-1) * 2).view(2, 2))
        CALLS, flat = ["grad"], torch.compiler.disable(Flat.apply)
        def fn(x): return flat(x.cos())
    """
    assert with_fault(case, "").status == "agree"
    assert with_fault(case, "gradients_negated").status == "mismatch"


@pytest.mark.parametrize(
    ("runner", "logged", "why"),
    [("dynamo", "clock()", "varies from one eager run"), ("export", "1", "a tracer drops")],
)
def test_python_state_that_cannot_be_compared_is_named(evaluate, runner, logged, why):
    case = f"""
        import time
        CALLS, log, clock = ["grad", "grad"], [], torch.compiler.disable(lambda: time.time_ns())
        def fn(x):
            log.append({logged})
            return x.cos()
    """
    outcome = evaluate(case, runner)
    assert outcome.status == "agree", outcome.detail
    assert why in outcome.uncompared[-1]


def test_a_failure_of_gradharness_is_blamed_on_nobody_else(evaluate):
    case = """
        from gradharness.worker.observe import session
        session.aliases = None
        def fn(x): return x.cos()
    """
    outcome = evaluate(case, "dynamo")
    assert (outcome.status, outcome.mismatches) == ("internal", ())
    assert "in record" in outcome.traceback


def test_dynamos_own_conversions_are_not_counted_as_running_uncompiled(evaluate):
    text = """
        import numpy
        CALLS = ["grad"]
        def fn(x, weights): return x * torch.from_numpy(weights)
        def make_inputs(): return torch.ones(2, requires_grad=True), numpy.ones(2, "float32")
    """
    assert evaluate(text, "aot_eager").extent.share == 1


@pytest.mark.parametrize("operator", ["torch.ops.aten.sin", "torch.ops.aten.sin.default"])
def test_a_global_that_names_an_operator_is_no_state(evaluate, operator):
    outcome = evaluate(f"sin = {operator}\nfn = lambda x: sin(x)\n", "aot_eager")
    assert outcome.status == "agree", outcome.detail
