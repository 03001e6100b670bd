"""The walk over a program's statements, from its first line through each function that it calls."""

import ast
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rollscope.rllib.data.unsupported import Lacking, is_ours
from rollscope.rllib.launch.check import front, handlers
from rollscope.rllib.launch.check.calls import instance_of
from rollscope.rllib.launch.check.conditions import branches_of
from rollscope.rllib.launch.check.expressions import Expressions
from rollscope.rllib.launch.check.findings import Verdict
from rollscope.rllib.launch.check.flags import FlagValues
from rollscope.rllib.launch.check.modules import Modules
from rollscope.rllib.launch.check.sources import Project
from rollscope.rllib.launch.check.uses import Uses
from rollscope.rllib.launch.check.values import (
    Call,
    Class,
    Context,
    Flags,
    Front,
    Function,
    FunctionNode,
    Instance,
    Items,
    Literal,
    Module,
    Scope,
    Table,
    Value,
    either,
    text_of,
)

# A function is walked at each call, with that call's arguments, but no more often than this for one reach.
_MOST_WALKS = 12


@dataclass
class _Frame:
    """A function that is being walked."""

    node: FunctionNode
    results: list[Value] = field(default_factory=list)
    # Whether a `return` has surely been reached, so that later ones give no result.
    has_returned: bool = False


class Walker:
    """Follows what each name holds, and tells `Uses` how surely each use is reached."""

    def __init__(self, project: Project, arguments: Sequence[str]) -> None:
        self.uses = Uses()
        self.modules = Modules(project, self.uses, self._block)
        self._flags = FlagValues(arguments)
        self._expressions = Expressions(self, self.modules, self.uses, self._flags)
        self._frames: list[_Frame] = []
        self._walks: Counter[tuple[FunctionNode, Verdict]] = Counter()
        self._walked_blind: set[tuple[FunctionNode, Verdict]] = set()
        self._definitions: list[Function | Class] = []

    def finish(self) -> None:
        """Walk the functions that the program hands to other code, and then all that nothing uses."""
        while self.uses.to_walk or self._definitions:
            if self.uses.to_walk:
                self._walk_blind(*self.uses.to_walk.popleft())
                continue
            definition = self._definitions.pop()
            if isinstance(definition, Class):
                self.uses.use_class(definition, Context(definition.scope, Verdict.UNUSED))
            else:
                self._walk_blind(definition, Verdict.UNUSED)

    def _block(self, statements: list[ast.stmt], context: Context) -> None:
        for statement in statements:
            if isinstance(statement, ast.If):
                context = self._if(statement, context)
            else:
                self._statement(statement, context)

    def _statement(self, statement: ast.stmt, context: Context) -> None:
        match statement:
            case ast.Import():
                self.modules.follow_import(statement, context)
            case ast.ImportFrom():
                self.modules.follow_import_from(statement, context)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                function = self.define(statement, context)
                self._decorate(statement, function, context)
            case ast.ClassDef():
                self._decorate(statement, self._define_class(statement, context), context)
            case ast.Assign(targets=targets, value=source):
                value = self._expressions.value(source, context)
                for target in targets:
                    self.bind(target, value, context)
            case ast.AnnAssign():
                if statement.value is not None:
                    self.bind(statement.target, self._expressions.value(statement.value, context), context)
            case ast.AugAssign():
                self._expressions.use(statement.value, context)
                self.bind(statement.target, None, context)
            case ast.Delete():
                for target in statement.targets:
                    self._delete(target, context)
            case ast.Return():
                self._return(statement, context)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(statement, context)
            case ast.With() | ast.AsyncWith():
                self._with(statement, context)
            case ast.Try() | ast.TryStar():
                self._try(statement, context)
            case ast.Match():
                self._match(statement, context)
            case _:
                for child in ast.iter_child_nodes(statement):
                    if isinstance(child, ast.expr):
                        self._expressions.use(child, context)

    def _return(self, statement: ast.Return, context: Context) -> None:
        value = None if statement.value is None else self._expressions.value(statement.value, context)
        if isinstance(value, Front | Class | Function):
            self.uses.mention(value, context.place(statement), context.at_most(Verdict.MAY_STOP))
        if self._frames and not self._frames[-1].has_returned:
            self._frames[-1].results.append(value)

    def _branch(self, statements: list[ast.stmt], context: Context) -> dict[str, Value]:
        """Walk statements that may not run. Return the names as they leave them, and put the scope back."""
        before = dict(context.scope.names)
        self._block(statements, context)
        after = context.scope.names
        context.scope.names = before
        return after

    @staticmethod
    def _merge(outcomes: list[dict[str, Value]], scope: Scope) -> None:
        for name in {name: None for outcome in outcomes for name in outcome}:
            scope.names[name] = either(outcome[name] for outcome in outcomes if name in outcome)

    def _if(self, statement: ast.If, context: Context) -> Context:
        """Walk both branches, and return the context of the statements that follow."""
        branches = branches_of(statement.test, self._expressions.use(statement.test, context))
        results = self._frames[-1].results if self._frames else []
        outcomes = []
        for body, reach, truth in (
            (statement.body, branches.if_true, True),
            (statement.orelse, branches.if_false, False),
        ):
            result_count = len(results)
            names = self._branch(body, context.at_most(reach))
            if branches.outcome in (None, truth):
                outcomes.append(names)
                continue
            # The branch is not taken. What only it binds is kept for later branches under the same condition.
            context.scope.names = {**names, **context.scope.names}
            del results[result_count:]
        self._merge(outcomes, context.scope)
        last = statement.body[-1]
        if branches.outcome and isinstance(last, ast.Return) and self._frames:
            frame = self._frames[-1]
            frame.has_returned |= statement in ast.iter_child_nodes(frame.node)
        leaves = isinstance(last, ast.Return | ast.Continue) or (branches.outcome and handlers.ends_program(last))
        return context.at_most(branches.if_false) if leaves else context

    def _loop(self, statement: ast.For | ast.AsyncFor | ast.While, context: Context) -> None:
        # What the body assigns differs from one round to the next.
        for node in ast.walk(statement):
            is_assigned = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            if is_assigned and isinstance(context.scope.names.get(handlers.last_name(node)), Literal):
                context.scope.names[handlers.last_name(node)] = None
        if isinstance(statement, ast.While):
            self._expressions.use(statement.test, context)
        else:
            self.bind(statement.target, self._expressions.each_of(statement.iter, context), context)
        self._block(statement.body, context)
        self._block(statement.orelse, context.at_most(Verdict.MAY_STOP))

    def _with(self, statement: ast.With | ast.AsyncWith, context: Context) -> None:
        for item in statement.items:
            self._expressions.use(item.context_expr, context)
            if item.optional_vars is not None:
                self.bind(item.optional_vars, None, context)
        self._block(statement.body, replace(context, caught=context.caught | handlers.names_suppressed(statement)))

    def _try(self, statement: ast.Try | ast.TryStar, context: Context) -> None:
        self._block(statement.body, replace(context, caught=context.caught | handlers.names_survived(statement)))
        for handler in statement.handlers:
            names = self._branch(handler.body, context.at_most(Verdict.MAY_STOP))
            # A handler's value counts only for a name that the body left unknown, as after a failed import.
            for name, value in names.items():
                if context.scope.names.get(name) is None and not isinstance(value, Literal):
                    context.scope.names[name] = value if name not in context.scope.names else either([None, value])
        self._block(statement.orelse, context)
        self._block(statement.finalbody, context)

    def _match(self, statement: ast.Match, context: Context) -> None:
        self._expressions.use(statement.subject, context)
        outcomes = [dict(context.scope.names)]
        for case in statement.cases:
            for node in ast.walk(case.pattern):
                if isinstance(node, ast.MatchAs | ast.MatchStar) and node.name:
                    context.scope.names[node.name] = None
            outcomes.append(self._branch(case.body, context.at_most(Verdict.MAY_STOP)))
        self._merge(outcomes, context.scope)

    def bind(self, target: ast.expr, value: Value, context: Context) -> None:
        """Assign a value."""
        match target:
            case ast.Name():
                context.scope.names[target.id] = value
            case ast.Tuple() | ast.List():
                parts = [entry.value for entry in value.entries] if isinstance(value, Items) else []
                fits = len(parts) == len(target.elts)
                for index, part in enumerate(target.elts):
                    self.bind(part, parts[index] if fits else None, context)
            case ast.Starred():
                self.bind(target.value, None, context)
            case ast.Attribute():
                self._bind_member(target, value, context)
            case ast.Subscript():
                self._bind_item(target, value, context)

    def _bind_member(self, target: ast.Attribute, value: Value, context: Context) -> None:
        owner = self._expressions.value(target.value, context)
        place = context.place(target)
        self.uses.mention(value, place, context)
        if isinstance(owner, Front):
            self.modules.patched.add((id(owner.real), target.attr))
            if not isinstance(value, Literal):
                self.uses.add(front.refusal_of_patch(owner.real, target.attr), place, context.reach, context.caught)
        elif isinstance(owner, Flags):
            self._flags.assign(target.attr, value if context.reach is Verdict.STOPS else None)
        elif isinstance(owner, Module):
            owner.scope.names[target.attr] = value
        elif config_class := _config_class(owner):
            if hasattr(config_class(), target.attr):
                self.uses.setting(config_class, None, target.attr, context.given(value, target), context)
        elif isinstance(owner, Instance) and owner.own is not None:
            # Methods run in an order that is not known, so a plain value says little.
            owner.own.fields[target.attr] = value if isinstance(value, Instance | Table | Front) else None

    def _bind_item(self, target: ast.Subscript, value: Value, context: Context) -> None:
        owner = self._expressions.value(target.value, context)
        key = self._expressions.use(target.slice, context)
        given = context.given(value, target)
        self.uses.mention(value, given.place, context.at_most(Verdict.MAY_STOP))
        if isinstance(owner, Table):
            owner.entries[key.value if isinstance(key, Literal) else target] = given
        elif (config_class := _config_class(owner)) and (name := text_of(key)):
            self.uses.setting(config_class, None, name, given, context)

    def _delete(self, target: ast.expr, context: Context) -> None:
        if isinstance(target, ast.Subscript):
            owner = self._expressions.value(target.value, context)
            key = self._expressions.use(target.slice, context)
            if isinstance(owner, Table) and isinstance(key, Literal):
                owner.entries.pop(key.value, None)

    def define(self, node: FunctionNode, context: Context) -> Function:
        """Return the function that a node defines."""
        positional = [*node.args.posonlyargs, *node.args.args]
        defaults = [*zip(reversed(positional), reversed(node.args.defaults), strict=False)]
        defaults += [
            (each, default)
            for each, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
            if default
        ]
        values = {each.arg: self._expressions.value(default, context) for each, default in defaults}
        # A method does not see the names of its class's body.
        scope = next(scope for scope in context.scope.outwards() if not scope.is_class)
        function = Function(node, scope, values)
        self._definitions.append(function)
        return function

    def _define_class(self, node: ast.ClassDef, context: Context) -> Class:
        bases = [self._expressions.value(base, context) for base in node.bases]
        scope = Scope(context.scope.file, context.scope, is_class=True)
        self._block(node.body, replace(context, scope=scope))
        kind = Class(node, bases, scope)
        for member in scope.names.values():
            if isinstance(member, Function) and member.owner is None:
                member.owner = kind
        self._definitions.append(kind)
        return kind

    def _decorate(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, value: Function | Class, context: Context
    ) -> None:
        """Bind a definition's name. A decorator is taken to leave it as it is, but may call it."""
        context.scope.names[node.name] = value
        for decorator_node in node.decorator_list:
            decorator = self._expressions.value(decorator_node, context)
            place = context.place(decorator_node)
            if isinstance(decorator, Front):
                self.uses.add(front.refusal_of_call(decorator.real), place, context.reach, context.caught)
            elif not context.scope.is_class:
                self.uses.mention(decorator, place, context)
                self.uses.mention(value, place, context.at_most(Verdict.MAY_STOP))

    def call(self, function: Function, call: Call, receiver: Value = None) -> Value:
        """Walk a function's body with the arguments of a call, and return its result."""
        node = function.node
        key = (node, call.context.reach)
        if self._walks[key] >= _MOST_WALKS or any(frame.node is node for frame in self._frames):
            for given in call.arguments:
                self.uses.mention(given.value, given.place, call.context)
            return None
        self._walks[key] += 1
        names = self._parameters(function, receiver)
        free = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        if _receiver_for(function, receiver) is not None:
            free = free[1:]
        values = {} if call.is_open else dict(function.defaults)
        values.update(zip(free, (given.value for given in call.positional), strict=False))
        values.update({name: given.value for name, given in call.keywords.items() if name in names})
        names.update({name: value for name, value in values.items() if value is not None})
        if node.args.kwarg:
            names[node.args.kwarg.arg] = Table({k: given for k, given in call.keywords.items() if k not in values})
        for given in call.positional[len(free) :]:
            self.uses.mention(given.value, given.place, call.context)
        return self._body(function, replace(call.context, scope=Scope(function.scope.file, function.scope, names)))

    def _walk_blind(self, function: Function, reach: Verdict) -> None:
        """Walk a function whose caller is not known."""
        node = function.node
        if (node, reach) in self._walked_blind:
            return
        self._walked_blind.add((node, reach))
        receiver = instance_of(function.owner) if function.owner else None
        scope = Scope(function.scope.file, function.scope, self._parameters(function, receiver))
        context = Context(scope, reach)
        result = self._body(function, context)
        # Whoever calls it uses what it returns, such as the connectors that a lambda makes.
        self.uses.mention(result, context.place(node), context)

    def _parameters(self, function: Function, receiver: Value) -> dict[str, Value]:
        """Return what is known of a function's parameters before any call."""
        arguments = function.node.args
        parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
        names: dict[str, Value] = {each.arg: None for each in (arguments.vararg, arguments.kwarg) if each}
        owner_bases = function.owner.front_bases() if function.owner else []
        is_hook = any(front.derives_from(base, "RLlibCallback") for base in owner_bases)
        for each in parameters:
            names[each.arg] = _hinted(each.annotation, function.scope)
            if is_hook and each.arg in ("algorithm", "trainer"):
                names[each.arg] = Instance(front.exported("Algorithm"))
        first = _receiver_for(function, receiver)
        if first is not None and parameters:
            names[parameters[0].arg] = first
        return names

    def _body(self, function: Function, context: Context) -> Value:
        frame = _Frame(function.node)
        self._frames.append(frame)
        if isinstance(function.node, ast.Lambda):
            frame.results.append(self._expressions.value(function.node.body, context))
        else:
            self._block(function.node.body, context)
        self._frames.pop()
        return either(frame.results)


def _config_class(value: Value) -> type | None:
    """Return the front's class of a value that is a config."""
    return value.kind if isinstance(value, Instance) and front.derives_from(value.kind, "AlgorithmConfig") else None


def _receiver_for(function: Function, receiver: Value) -> Value:
    """Return what a method's first parameter gets without being given, if it is looked up on `receiver`."""
    decorators = [handlers.last_name(node) for node in getattr(function.node, "decorator_list", ())]
    if "staticmethod" in decorators:
        return None
    if "classmethod" in decorators:
        return receiver.own if isinstance(receiver, Instance) else receiver
    return receiver if isinstance(receiver, Instance) else None


def _hinted(annotation: ast.expr | None, scope: Scope) -> Value:
    """Return an object of the front's class that a type hint names."""
    if not isinstance(annotation, ast.Name):
        return None
    hint = next((each.names[annotation.id] for each in scope.outwards() if annotation.id in each.names), None)
    if isinstance(hint, Front) and isinstance(hint.real, type) and is_ours(hint.real):
        return None if issubclass(hint.real, Lacking) else Instance(hint.real, is_exact=False)
    return None
