"""The value of each expression, as far as it can be told, and the uses that it makes on the way."""

import ast
import builtins
import inspect
from dataclasses import replace
from types import ModuleType
from typing import Protocol

from rollscope.rllib.data.unsupported import AbsentFramework, LackingValue, is_ours
from rollscope.rllib.launch.check import front
from rollscope.rllib.launch.check.calls import Calls, instance_of
from rollscope.rllib.launch.check.conditions import branches_of, compare, truth_of
from rollscope.rllib.launch.check.findings import Lack, Place, Verdict
from rollscope.rllib.launch.check.flags import FlagValues
from rollscope.rllib.launch.check.handlers import last_name
from rollscope.rllib.launch.check.modules import Modules, from_front
from rollscope.rllib.launch.check.uses import Uses
from rollscope.rllib.launch.check.values import (
    Call,
    Class,
    Context,
    Either,
    External,
    Flags,
    Front,
    Function,
    FunctionNode,
    Given,
    Instance,
    Items,
    Literal,
    Method,
    Module,
    Scope,
    Table,
    Text,
    Value,
    either,
)

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_TYPE_TESTS = (External("builtins.isinstance"), External("builtins.issubclass"))


class Statements(Protocol):
    """What an expression needs of the walk over statements."""

    def define(self, node: FunctionNode, context: Context) -> Function:
        """Return the function that a node defines."""

    def call(self, function: Function, call: Call, receiver: Value = None) -> Value:
        """Walk a function's body, and return its result."""

    def bind(self, target: ast.expr, value: Value, context: Context) -> None:
        """Assign a value."""


class Expressions:
    """Evaluates expressions."""

    def __init__(self, statements: Statements, modules: Modules, uses: Uses, flags: FlagValues) -> None:
        self._statements = statements
        self._modules = modules
        self._uses = uses
        self._flags = flags
        self._calls = Calls(uses, flags)

    def use(self, node: ast.expr, context: Context) -> Value:
        """Return the value of an expression whose further fate is not followed."""
        value = self.value(node, context)
        self._uses.mention(value, context.place(node), context)
        return value

    def value(self, node: ast.expr, context: Context) -> Value:
        """Return the value of an expression."""
        match node:
            case ast.Constant():
                return Literal(node.value)
            case ast.Name():
                return self._name(node, context)
            case ast.Attribute():
                return self.member(self.value(node.value, context), node.attr, context.place(node), context)
            case ast.Call():
                return self._call_node(node, context)
            case ast.Subscript():
                return self._item(node, context)
            case ast.Dict():
                return self._table(node, context)
            case ast.List() | ast.Tuple() | ast.Set():
                return Items([context.given(self._element(each, context), each) for each in node.elts])
            case ast.Lambda():
                return self._statements.define(node, context)
            case ast.NamedExpr():
                value = self.value(node.value, context)
                self._statements.bind(node.target, value, context)
                return value
            case ast.IfExp() | ast.BoolOp() | ast.Compare() | ast.UnaryOp(op=ast.Not()):
                return self._logic(node, context)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node, context)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.use(child, context)
        return Text() if isinstance(node, ast.JoinedStr) else None

    def _name(self, node: ast.Name, context: Context) -> Value:
        for scope in context.scope.outwards():
            if node.id in scope.names:
                return scope.names[node.id]
        if hasattr(builtins, node.id):
            return External(f"builtins.{node.id}")
        self._uses.add(
            self._modules.lack_of_starred(node.id, context), context.place(node), context.reach, context.caught
        )
        return None

    def _element(self, node: ast.expr, context: Context) -> Value:
        """Return the value of an entry of a container, from which anything might take it."""
        return (
            self.use(node, context.at_most(Verdict.MAY_STOP))
            if isinstance(node, ast.Name | ast.Attribute)
            else self.value(node, context)
        )

    def _table(self, node: ast.Dict, context: Context) -> Table:
        table = Table()
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            value = self._element(value_node, context)
            if key_node is None:
                table.entries.update(value.entries if isinstance(value, Table) else {})
                continue
            key = self.use(key_node, context)
            # An entry whose key is not known is kept under its node, which no lookup matches.
            table.entries[key.value if isinstance(key, Literal) else key_node] = context.given(value, value_node)
        return table

    def _item(self, node: ast.Subscript, context: Context) -> Value:
        container = self.value(node.value, context)
        if isinstance(container, External) and container.name.startswith("typing."):
            return None
        key = self.use(node.slice, context)
        if isinstance(container, Table):
            if not isinstance(key, Literal):
                return either([None, *(entry.value for entry in container.entries.values())])
            entry = container.entries.get(key.value)
            if entry is None and key.value == "model":
                # The default config, from which this may have been copied, has a dict there.
                entry = container.entries["model"] = context.given(Table(), node)
            return entry.value if entry else None
        if isinstance(container, Front):
            self._uses.mention(container, context.place(node), context)
        return None

    def _logic(self, node: ast.IfExp | ast.BoolOp | ast.Compare | ast.UnaryOp, context: Context) -> Value:
        if isinstance(node, ast.IfExp):
            branches = branches_of(node.test, self.use(node.test, context))
            if_true = self._element(node.body, context.at_most(branches.if_true))
            if_false = self._element(node.orelse, context.at_most(branches.if_false))
            if branches.outcome is None:
                return either([if_true, if_false])
            return if_true if branches.outcome else if_false
        if isinstance(node, ast.BoolOp):
            return self._and_or(node, context)
        if isinstance(node, ast.UnaryOp):
            truth = truth_of(self.use(node.operand, context))
            return None if truth is None else Literal(not truth)
        sides = [self.value(side, context) for side in (node.left, *node.comparators)]
        for side in sides:
            # A class can be compared, and a constant whose value is lacking cannot.
            if isinstance(side, Front) and isinstance(side.real, LackingValue):
                self._uses.mention(side, context.place(node), context)
        return compare(sides[0], node.ops[0], sides[1]) if len(sides) == 2 else None

    def _and_or(self, node: ast.BoolOp, context: Context) -> Value:
        deciding = isinstance(node.op, ast.Or)
        results: list[Value] = []
        is_decided = False
        for part in node.values:
            value = self._element(part, context)
            truth = truth_of(value)
            if not is_decided and (truth in (None, deciding) or part is node.values[-1]):
                results.append(value)
            is_decided = is_decided or truth is deciding
            branches = branches_of(part, value)
            context = context.at_most(branches.if_false if deciding else branches.if_true)
        return either(results)

    def _comprehension(self, node: _Comprehension, context: Context) -> Value:
        context = replace(context, scope=Scope(context.scope.file, context.scope))
        for loop in node.generators:
            self._statements.bind(loop.target, self.each_of(loop.iter, context), context)
            for test in loop.ifs:
                context = context.at_most(branches_of(test, self.use(test, context)).if_true)
        if isinstance(node, ast.DictComp):
            self.use(node.key, context)
            return Table({node.key: context.given(self._element(node.value, context), node.value)})
        element = self._element(node.elt, context)
        return Items([context.given(element, node.elt), context.given(None, node)])

    def each_of(self, node: ast.expr, context: Context) -> Value:
        """Return the value of a loop's variable, given what it loops over."""
        values = self.use(node, context)
        return either(entry.value for entry in values.entries) if isinstance(values, Items) else None

    def member(self, owner: Value, name: str, place: Place, context: Context) -> Value:
        """Return the value of `owner.name`."""
        match owner:
            case Either():
                doubtful = context.at_most(Verdict.MAY_STOP)
                return either(self.member(option, name, place, doubtful) for option in owner.options)
            case External() | Module():
                return self._modules.member(owner, name, place, context)
            case Front():
                return self._member_of_front(owner, name, place, context)
            case Flags():
                return self._flags.value_of(name)
            case Class():
                return self._member_of_object(instance_of(owner), owner, name, place, context)
            case Instance():
                return self._member_of_object(owner, owner, name, place, context)
            case Table():
                return Method(owner, name)
            case Items() if name in ("append", "extend", "insert", "add"):
                owner.entries.append(Given(None, place, context.reach))
        return None

    def _member_of_front(self, owner: Front, name: str, place: Place, context: Context) -> Value:
        real = owner.real
        if isinstance(real, ModuleType):
            return self._modules.member(owner, name, place, context)
        is_judged = isinstance(real, LackingValue | AbsentFramework) or (isinstance(real, type) and is_ours(real))
        if not is_judged or name.startswith("__"):
            return None
        found = front.member(real, owner.name, name)
        if isinstance(found, Lack):
            if (id(real), name) not in self._modules.patched:
                self._uses.add(found, place, context.reach, context.caught)
            return None
        return Method(owner, name) if inspect.isroutine(found) else from_front(found, f"{owner.name}.{name}")

    def _member_of_object(
        self, instance: Instance, receiver: Value, name: str, place: Place, context: Context
    ) -> Value:
        for kind in instance.own.lineage() if instance.own else ():
            if name in kind.fields:
                return kind.fields[name]
            if name in kind.scope.names:
                value = kind.scope.names[name]
                return Method(receiver, name, value) if isinstance(value, Function) else value
        if instance.kind is None:
            return None
        if inspect.isroutine(getattr(instance.kind, name, None)):
            return Method(receiver, name)
        if instance.is_exact and name not in self._modules.members_defined:
            self._uses.add(front.lack_of_member(instance.kind, name), place, context.reach, context.caught)
        return None

    def _call_node(self, node: ast.Call, context: Context) -> Value:
        function = self.value(node.func, context)
        if function in _TYPE_TESTS:
            # A stand-in serves as a class to test against.
            for argument in node.args:
                for part in argument.elts if isinstance(argument, ast.Tuple) else [argument]:
                    self.value(part, context)
            return None
        call = Call(context.place(node.func), context, [], {})
        for argument in node.args:
            value = self.value(argument, context)
            if isinstance(argument, ast.Starred):
                call = replace(call, is_open=True)
            elif call.is_open:
                self._uses.mention(value, context.place(argument), context)
            else:
                call.positional.append(context.given(value, argument))
        for keyword in node.keywords:
            value = self.value(keyword.value, context)
            if keyword.arg is not None:
                call.keywords[keyword.arg] = context.given(value, keyword)
                continue
            call = replace(call, is_open=True)
            if isinstance(value, Table):
                call.keywords.update({key: entry for key, entry in value.entries.items() if isinstance(key, str)})
        return self.call(function, call, last_name(node.func))

    def call(self, function: Value, call: Call, name: str = "") -> Value:
        """Return the result of a call. `name` is how the program spells the function, for where that is not known."""
        match function:
            case Either():
                doubtful = replace(call, context=call.context.at_most(Verdict.MAY_STOP))
                return either(self.call(option, doubtful, name) for option in function.options)
            case Front():
                return self._calls.of_front(function, call)
            case External():
                self._modules.follow_search_path(function, call)
                return self._calls.external(function, call)
            case Function():
                return self._statements.call(function, call)
            case Method(function=Function() as own):
                return self._statements.call(own, call, function.receiver)
            case Method():
                return self._calls.method(function, call)
            case Class():
                return self._construct(function, call)
        return self._calls.unknown(call, name)

    def _construct(self, kind: Class, call: Call) -> Value:
        self._uses.use_class(kind, call.context)
        instance = instance_of(kind)
        initialisers = [each.scope.names["__init__"] for each in kind.lineage() if "__init__" in each.scope.names]
        if initialisers and isinstance(initialisers[0], Function):
            self._statements.call(initialisers[0], call, instance)
        elif instance.kind is not None:
            self._calls.construct(instance.kind, call)
        else:
            self._calls.unknown(call)
        return instance
