"""Matches an action's arguments to a tool's parameters, through partials, methods and wrappers."""

import functools
import inspect
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from actwarden._util.callables import signature_of
from actwarden.policy.decide.call_arguments import CallArguments
from actwarden.runtime_guard.broker.wrappers import Wrapper, changing_wrapper, own_signature

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_Kinds = inspect.Parameter


class BoundCall(NamedTuple):
    given: dict[str, Any]
    """The action's own arguments, by parameter."""
    judged: inspect.BoundArguments
    passed: Arguments


class Binding:
    """One tool's parameters: those that an action may give, and those that a rule may judge."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.fixed: dict[str, Any] = {}
        """What the application bound, by parameter."""
        self._wrappers: list[Wrapper] = []
        """Those that may change the arguments, innermost first."""
        self._declared: inspect.Signature | None = None
        """The real signature of a function that declares another."""
        self._named: set[str] = set()
        """Every parameter but `**kwargs`, bound or not."""
        self._shifted: set[str] = set()
        """Those that were bound by position, outside a wrapper that may move them."""
        self._beyond_rules: Callable[[dict[str, Any], str], bool] | None = None
        """An adapter's test of whether its framework may read a rule's key in another way."""
        signature = self._read(function)
        rest = next((p for p in signature.parameters.values() if p.kind is p.VAR_POSITIONAL), None)
        self._rest = None if rest is None else rest.name
        self._closed = self.fixed.keys() - {self._rest}
        offered = [p for p in signature.parameters.values() if p.name not in self._closed]
        self.offered = signature.replace(parameters=offered)
        """What an action may give."""
        self._keywords = next((p.name for p in offered if p.kind is p.VAR_KEYWORD), None)
        # Through `**kwargs` a name can be anything, and a rule may reach it by either route.
        self._extra = {n: v for n, v in self.fixed.items() if n not in self._named | {self._rest}}
        bound = [
            _Kinds(name, _Kinds.KEYWORD_ONLY, default=value)
            for name, value in self.fixed.items()
            if name in self._closed and name not in self._extra
        ]
        self.whole = signature.replace(parameters=sorted(offered + bound, key=lambda p: p.kind))
        """What a rule may judge."""
        self._is_plain = not (self.fixed or self._wrappers or self._declared or self._beyond_rules)
        by_position = all(p.kind < p.VAR_POSITIONAL for p in offered)
        self._positional = (*self.offered.parameters,) if by_position else None

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], keys: Collection[str]
    ) -> BoundCall:
        """`keys` are the arguments that rules look at. Raises TypeError if the call cannot fit."""
        if self._positional is not None and len(args) == len(self._positional) and not kwargs:
            named = dict(zip(self._positional, args, strict=True))
            bound = inspect.BoundArguments(self.offered, named)
        elif taken := sorted(self._closed.intersection(kwargs)):
            raise TypeError(f"{taken[0]!r} is set by the application, so leave it out")
        else:
            bound = self.offered.bind(*args, **kwargs)
        passed = (bound.args, bound.kwargs) if kwargs else (args, kwargs)
        if self._is_plain:
            return BoundCall(bound.arguments, bound, passed)
        judged = CallArguments(self.whole, self._with_fixed(bound.arguments))
        judged.fixed = self.fixed
        if keys:
            passed, sure = self._by_name(bound, passed)
            judged.unsure = {
                key
                for key in keys
                if not sure(self._parameter_of(key))
                or (self._beyond_rules and self._beyond_rules(bound.arguments, key))
            }
        judged.may_shift = bool(self._wrappers and args)
        return BoundCall(bound.arguments, judged, passed)

    def _with_fixed(self, given: dict[str, Any]) -> dict[str, Any]:
        whole = dict(given)
        if self._rest is not None and self._rest in self.fixed:
            whole[self._rest] = (*self.fixed[self._rest], *given.get(self._rest, ()))
        if self._keywords is not None and self._extra:
            whole[self._keywords] = self._extra | given.get(self._keywords, {})
        return whole

    def _parameter_of(self, key: str) -> str:
        name, *path = key.split(".")
        return path[0] if path and name == self._keywords else name

    def _by_name(
        self, bound: inspect.BoundArguments, as_given: Arguments
    ) -> tuple[Arguments, Callable[[str], bool]]:
        """How to pass them, and which parameters are then sure to get what was judged.

        A wrapper can shift a position unseen. With names, such a call fails and does not run.
        """
        if not self._wrappers and self._declared is None:
            return as_given, lambda name: True
        args, kwargs = as_given
        if self._rest not in bound.arguments:
            kinds = {name: each.kind for name, each in self.offered.parameters.items()}
            names = [name for name in bound.arguments if kinds[name] < _Kinds.VAR_POSITIONAL]
            first = sum(kinds[name] is _Kinds.POSITIONAL_ONLY for name in names)
            args, kwargs = (
                args[:first],
                dict(zip(names[first:], args[first:], strict=False)) | kwargs,
            )
        owns = [each.own for each in self._wrappers] or [self._declared]
        if not all(_takes(own, kwargs) for own in owns):
            return as_given, lambda name: not self._wrappers
        if not self._wrappers:
            return (args, kwargs), lambda name: name in kwargs or self._has_true_default(name)
        touched = self._shifted.union(*(each.touches for each in self._wrappers))
        sure = {*kwargs, *self._closed}
        if not args and not any(each.may_fill for each in self._wrappers):
            sure |= {name for name in self._named if name not in bound.arguments}
        return (args, kwargs), (sure - touched).__contains__

    def _has_true_default(self, name: str) -> bool:
        real = self._declared.parameters.get(name) if self._declared else None
        if real is None or name in self.fixed:
            return True
        return name in self.offered.parameters and (
            real.default is real.empty or real.default is self.offered.parameters[name].default
        )

    def _read(self, function: Any) -> inspect.Signature:
        """As `inspect.signature`, which forgets a partial that has a `__wrapped__`."""
        # By its real type, as a proxy passes for what it wraps.
        if type(function) is types.MethodType:
            return signature_of(types.MethodType(_like(self._read(function.__func__)), object()))
        own = {} if isinstance(function, type) else getattr(function, "__dict__", {})
        self._beyond_rules = own.get("_actwarden_beyond_rules", self._beyond_rules)
        wrapped = None if isinstance(function, type) else getattr(function, "__wrapped__", None)
        method = own.get("__partialmethod__") or own.get("_partialmethod")
        if issubclass(type(function), functools.partial):
            signature = self._bound(self._read(function.func), function.args, function.keywords)
        elif wrapped is not None:
            signature = self._read(wrapped)
            if (wrapper := changing_wrapper(function, signature)) is not None:
                self._wrappers.append(wrapper)
        elif isinstance(method, functools.partialmethod):
            inner = self._read(method.func)
            first = [*inner.parameters.values()][:1]
            rest = signature_of(types.MethodType(_like(inner), object()))
            rest = self._bound(rest, method.args, method.keywords)
            first = [each for each in first if each.kind < each.VAR_POSITIONAL]
            signature = rest.replace(parameters=[*first, *rest.parameters.values()])
        elif _is_callable_object(function):
            signature = self._read(function.__call__)
        else:
            signature = signature_of(function)
            self._named = {n for n, p in signature.parameters.items() if p.kind < p.VAR_KEYWORD}
            if inspect.isfunction(function) and "__signature__" in own:
                self._declared = own_signature(function)
            return signature
        declared = getattr(function, "__signature__", None)
        # `functools.wraps` copies the attribute from the function within.
        if not isinstance(declared, inspect.Signature) or declared is getattr(
            wrapped, "__signature__", None
        ):
            return signature
        if wrapped is not None and [*declared.parameters.values()] != [
            *signature.parameters.values()
        ]:
            self._wrappers.append(Wrapper(None, frozenset()))
        self._named |= {n for n, p in declared.parameters.items() if p.kind < p.VAR_KEYWORD}
        return declared

    def _bound(
        self, inner: inspect.Signature, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> inspect.Signature:
        try:
            placed = inner.bind_partial(*args).arguments
            signature = inspect.signature(functools.partial(_like(inner), *args, **keywords))
        except (TypeError, ValueError):
            # Its own message would quote the values.
            raise TypeError(
                "A tool is a partial whose arguments do not fit its function."
            ) from None
        for name, value in placed.items():
            is_rest = inner.parameters[name].kind is _Kinds.VAR_POSITIONAL
            self.fixed[name] = (*self.fixed.get(name, ()), *value) if is_rest else value
        self.fixed |= keywords
        self._shifted.update(placed if self._wrappers else ())
        return signature


def _is_callable_object(function: object) -> bool:
    if isinstance(function, type) or inspect.isroutine(function):
        return False
    return isinstance(function.__call__, types.MethodType | functools.partial)  # type: ignore[operator]


def _takes(own: inspect.Signature | None, names: Collection[str]) -> bool:
    """Whether a function that takes `own` can be given these by name."""
    if own is None:
        return True
    parameters = own.parameters.values()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return True
    return {*names} <= {p.name for p in parameters if p.kind is not p.POSITIONAL_ONLY}


def _like(signature: inspect.Signature) -> Callable[..., None]:
    def function() -> None: ...

    vars(function)["__signature__"] = signature
    return function
