"""Calls to the front and to libraries: what each hands over, and what it returns."""

from dataclasses import replace
from typing import Any

from rollscope.rllib.data.unsupported import AbsentFramework, Lacking, NotSupportedError, is_ours
from rollscope.rllib.launch.check import front
from rollscope.rllib.launch.check.findings import Lack, Verdict
from rollscope.rllib.launch.check.flags import FlagValues
from rollscope.rllib.launch.check.uses import Uses
from rollscope.rllib.launch.check.values import (
    Call,
    Class,
    Either,
    External,
    Flags,
    Front,
    Given,
    Instance,
    Items,
    Literal,
    Method,
    Table,
    Text,
    Value,
    either,
    text_of,
)

# These look at a class or a name, and do not use it.
_ONLY_LOOKING = ("builtins.hasattr", "builtins.getattr", "builtins.super")
_MAKING_TEXT = ("builtins.str", "os.path.join", "os.path.abspath", "os.path.expanduser", "pathlib.Path")


def instance_of(kind: Class) -> Instance:
    """Return an object of one of the program's classes."""
    bases = kind.front_bases()
    is_usable = bases and not any(issubclass(base, Lacking) for base in bases)
    return Instance(bases[0] if is_usable else None, kind, is_exact=len(bases) == 1 and not kind.has_unread_base())


def _copied(table: Table, depth: int = 3) -> Table:
    entries = dict(table.entries)
    for key, entry in entries.items():
        if depth and isinstance(entry.value, Table):
            entries[key] = replace(entry, value=_copied(entry.value, depth - 1))
    return Table(entries)


def _update(table: Table, call: Call) -> Table:
    """Do what `dict.update` does with a call's arguments."""
    other = call.argument(0)
    entries = {**(other.entries if isinstance(other, Table) else {}), **call.keywords}
    for key, entry in entries.items():
        table.entries[key] = replace(entry, reach=min(entry.reach, call.context.reach))
    return table


class Calls:
    """Judges the calls whose code is not the program's."""

    def __init__(self, uses: Uses, flags: FlagValues) -> None:
        self._uses = uses
        self._flags = flags

    def unknown(self, call: Call, name: str = "") -> Value:
        """Judge a call of which at most the name is known."""
        if name == "add_argument":
            self._flags.add_argument(call)
        elif name == "set_defaults":
            self._flags.set_defaults(call)
        elif name == "parse_args":
            return None if call.arguments else Flags()
        elif name == "parse_known_args" and not call.arguments:
            return Items([Given(part, call.place, call.context.reach) for part in (Flags(), None)])
        for given in call.arguments:
            self._uses.mention(given.value, given.place, call.context)
        return None

    def external(self, function: External, call: Call) -> Value:
        """Judge a call to a library."""
        package = function.name.partition(".")[0]
        name = function.name.rpartition(".")[2]
        first = call.argument(0)
        if function.name in _ONLY_LOOKING or package == "typing":
            return None
        if function.name == "builtins.dict":
            return _update(Table(), call)
        if package == "copy":
            return _copied(first) if isinstance(first, Table) else first
        if function.name.startswith("ray.tune."):
            return self._tune(name, call)
        result = self.unknown(call, name)
        return Text() if function.name in _MAKING_TEXT else result

    def _tune(self, name: str, call: Call) -> Value:
        if name in ("run", "Tuner"):
            trainable = call.argument(0, "run_or_experiment", "trainable")
            self._experiment(trainable, call.argument(None, "config", "param_space"), call)
        elif name == "Experiment":
            self._experiment(call.argument(1, "run"), call.argument(None, "config"), call)
        elif name == "run_experiments" and isinstance(experiments := call.argument(0, "experiments"), Table):
            for entry in experiments.entries.values():
                if isinstance(entry.value, Table):
                    parts = replace(call, positional=[], keywords=entry.value.entries)
                    self._experiment(parts.argument(None, "run"), parts.argument(None, "config"), call)
        elif name == "get_trainable_cls":
            return self._algorithm(call.argument(0, "trainable_name"), call)
        elif name in ("with_resources", "with_parameters"):
            self.unknown(call)
            return call.argument(0, "trainable")
        elif name == "grid_search" and isinstance(values := call.argument(0, "values"), Items):
            return either(entry.value for entry in values.entries)
        elif name.startswith("register_"):
            self._register(call)
            return None
        return self.unknown(call)

    def _register(self, call: Call) -> None:
        """Note what a name stands for. A lacking class does harm only if the program goes on to choose it."""
        if call.arguments and (name := text_of(call.arguments[0].value)):
            self._uses.registered[name] = call.arguments[-1].value
        self.unknown(call)

    def _algorithm(self, trainable: Value, call: Call) -> Value:
        """Return what Tune would take a trainable for, which may be given by name."""
        name = text_of(trainable)
        if name is None:
            return trainable
        if name in self._uses.registered or not name.isupper():
            return self._uses.registered.get(name)
        return self._algorithm_named(name, call)

    def _algorithm_named(self, name: str, call: Call) -> Value:
        found = front.algorithm_named(name)
        if isinstance(found, Lack):
            self._uses.add(found, call.place, call.context.reach, call.context.caught)
            return None
        return Front(found, name)

    def _experiment(self, trainable: Value, config: Value, call: Call) -> None:
        if isinstance(trainable, Either):
            for option in trainable.options:
                self._experiment(option, config, replace(call, context=call.context.at_most(Verdict.MAY_STOP)))
            return
        algorithm = self._algorithm(trainable, call)
        self._uses.hand_over(algorithm, call.place, call.context)
        kind = algorithm.real if isinstance(algorithm, Front) else None
        if isinstance(algorithm, Class):
            self._uses.use_class(algorithm, call.context, under_tune=True)
            kind = instance_of(algorithm).kind
        if front.derives_from(kind, "Algorithm"):
            self._dict_config(kind, config, call)
        elif trainable is None:
            # It may as well be a function with settings of its own.
            doubtful = replace(call, context=call.context.at_most(Verdict.MAY_STOP))
            self._dict_config(front.exported("PPO"), config, doubtful)

    def _dict_config(self, algorithm: Any, config: Value, call: Call) -> None:
        config_class = front.config_class_of(algorithm)
        if config_class is not None:
            self._uses.settings(config_class, config, call.context)

    def construct(self, kind: type, call: Call) -> None:
        """Judge the arguments with which an object of one of the front's classes is made."""
        if front.derives_from(kind, "Algorithm"):
            self._dict_config(kind, call.argument(0, "config"), call)
        self._hand_over_arguments(call)

    def _hand_over_arguments(self, call: Call) -> None:
        for given in call.arguments:
            self._uses.hand_over(given.value, given.place, call.context)

    def _is_refused(self, real: Any, call: Call, name: str = "") -> bool:
        lack = front.refusal_of_call(real)
        if lack is not None and name and name not in lack.name:
            lack = replace(lack, name=f"{name} ({lack.name})")
        self._uses.add(lack, call.place, call.context.reach, call.context.caught)
        return lack is not None

    def of_front(self, function: Front, call: Call) -> Value:
        """Judge a call of one of the front's classes or functions."""
        real = function.real
        if self._is_refused(real, call):
            return self.unknown(call)
        if isinstance(real, type) and is_ours(real):
            self.construct(real, call)
            return Instance(real)
        if real is front.exported("override"):
            return None
        if real is front.exported("get_algorithm_class"):
            name = text_of(call.argument(0, "alg"))
            algorithm = self._algorithm_named(name, call) if name else None
            return algorithm if len(call.arguments) == 1 else None
        if real is front.exported("add_rllib_example_script_args"):
            self._flags.take_defaults(vars(real().parse_args([])))
            return None
        if real is front.exported("try_import_tf") or real is front.exported("try_import_tfp"):
            return self._absent_framework(function, call)
        if getattr(real, "__name__", "").startswith("register_"):
            self._register(call)
            return None
        self._hand_over_arguments(call)
        return None

    def _absent_framework(self, function: Front, call: Call) -> Value:
        try:
            result = function.real(call.argument(0, "error") == Literal(True))
        except NotSupportedError as error:
            lack = Lack(error.what, error.cure, type(error))
            self._uses.add(lack, call.place, call.context.reach, call.context.caught)
            return None
        if isinstance(result, AbsentFramework):
            return Front(result, function.name)
        parts = [None if part is None else Front(part, function.name) for part in result]
        return Items([Given(part, call.place, call.context.reach) for part in parts])

    def method(self, method: Method, call: Call) -> Value:
        """Judge a call of a method that the program does not define."""
        receiver = method.receiver
        if isinstance(receiver, Table):
            return self._of_table(receiver, method.name, call)
        if isinstance(receiver, Class):
            receiver = instance_of(receiver)
        elif isinstance(receiver, Front):
            receiver = Instance(receiver.real)
        if not isinstance(receiver, Instance) or receiver.kind is None:
            return self.unknown(call, method.name)
        function = getattr(receiver.kind, method.name, None)
        if self._is_refused(function, call, method.name):
            return None
        if method.name.startswith("register_"):
            self._register(call)
            return None
        if front.derives_from(receiver.kind, "AlgorithmConfig"):
            return self._of_config(receiver, receiver.kind, method.name, call)
        self._hand_over_arguments(call)
        if method.name == "get_default_config" and front.derives_from(receiver.kind, "Algorithm"):
            return Instance(front.config_class_of(receiver.kind))
        returned = front.returned_class(function, receiver.kind)
        if returned is receiver.kind:
            return receiver
        return None if returned is None else Instance(returned, is_exact=False)

    def _of_config(self, config: Instance, kind: Any, name: str, call: Call) -> Value:
        function = getattr(kind, name, None)
        self._hand_over_arguments(replace(call, keywords={}))
        if name in ("update_from_dict", "from_dict"):
            self._uses.settings(kind, call.argument(0, "config_dict"), call.context)
            return config
        if name == "to_dict":
            return Table()
        if function is kind.build:
            # A config of the program's own may name another algorithm.
            return Instance(kind().algo_class, is_exact=config.own is None)
        returned = front.returned_class(function, kind)
        if returned is None or not issubclass(kind, returned):
            return self.unknown(call)
        if name != "copy":
            for key, given in call.keywords.items():
                self._uses.setting(kind, name, key, given, call.context)
        return config

    def _of_table(self, table: Table, name: str, call: Call) -> Value:
        key = call.argument(0)
        if name == "copy":
            return _copied(table)
        if name == "update":
            _update(table, call)
            return None
        if name == "clear":
            table.entries.clear()
        if name in ("get", "pop") and isinstance(key, Literal):
            entry = table.entries.pop(key.value, None) if name == "pop" else table.entries.get(key.value)
            return entry.value if entry else None
        return self.unknown(call)
