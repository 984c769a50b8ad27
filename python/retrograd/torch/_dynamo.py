"""What we change in Dynamo, so that compiled code does what eager PyTorch does and stays compiled.

Dynamo has no settings for one back end alone, so importing this module changes them for the whole process.
Nothing imports it before the back end is asked for.
"""

from torch import nn
from torch._C._dynamo.eval_frame import reset_code
from torch._dynamo import config, trace_rules
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator

_DEFAULTS = {
    # Otherwise a hook that is added after the first call never runs.
    "skip_nnmodule_hook_guards": False,
    # Otherwise weights may change their type, layout or requires_grad unnoticed.
    "skip_tensor_guards_with_matching_dict_tags": False,
    # Past these, Dynamo runs a function eagerly. They count the captures of all models of a class together.
    "recompile_limit": 128,
    "accumulated_recompile_limit": 1024,
}

# An assignment would hold for this thread alone. A default holds for all, and yields to the user's own value.
for _name, _value in _DEFAULTS.items():
    vars(config)["_config"][_name].default = _value

# Dynamo gives up on a loop that it cannot capture whole, such as a Sequential with a backward hook inside. It
# then captures the modules in the loop one by one, but PyTorch's own only if they are listed here.
trace_rules.LEGACY_MOD_INLINELIST.add(nn.Conv2d.__module__)
trace_rules.get_legacy_mod_inlinelist.cache_clear()
reset_code(nn.Conv2d.forward.__code__)


def guard_global_hooks() -> None:
    """Have the present capture end when a hook is registered for all modules, which Dynamo would miss."""
    module = InstructionTranslator.current_tx().import_source(nn.Module.__module__)
    for kind in ("forward", "forward_pre", "backward", "backward_pre"):
        install_guard(AttrSource(module, f"_global_{kind}_hooks").make_guard(GuardBuilder.SEQUENCE_LENGTH))
