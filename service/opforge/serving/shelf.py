"""The Operators that a replica has at hand. No request for one of them waits for MLflow or storage."""

import asyncio
import contextlib
import logging
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from weakref import WeakValueDictionary

from opforge.errors import NotFoundError, redact
from opforge.models.operator import Operator
from opforge.registry.models import CHAMPION, find_version, load_version, version_numbers
from opforge.runtime import best_device
from opforge.serving.limits import MOST_REQUESTS, Capacity, UnavailableError

REFRESH_SECONDS = 2.0
_MOST_ROUTES = 32
_LOAD_SECONDS = 120
_log = logging.getLogger("ray.serve")
Route = tuple[str, str]
"""A model's name, and a version or an alias."""


@dataclass(frozen=True, eq=False)
class Served:
    name: str
    version: str
    operator: Operator
    weight_bytes: int


class Shelf:
    """The routes that were used last, within `capacity` bytes of weights. For one event loop."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._routes: OrderedDict[Route, Served] = OrderedDict()
        self._opening: dict[Route, asyncio.Task[Served]] = {}
        self._watchers: dict[Route, asyncio.Task[None]] = {}
        # By source too, which keeps apart a deleted model and a new one that reuses its name and number.
        self._loaded: WeakValueDictionary[tuple[str, str, str], Served] = WeakValueDictionary()
        # Requests that wait for a hanging registry must leave room for the models that are loaded.
        self._waiting = Capacity(MOST_REQUESTS // 2)
        self._lookups = ThreadPoolExecutor(_MOST_ROUTES)

    def loaded(self) -> set[Served]:
        return set(self._routes.values())

    async def get(self, name: str, which: str | None) -> Served:
        route = (name, which or CHAMPION)
        if route in self._routes:
            self._routes.move_to_end(route)
            return self._routes[route]
        for served in self.loaded():
            if (served.name, served.version) == route:
                return self._keep(route, served)
        if route not in self._opening:
            self._opening[route] = asyncio.create_task(self._open(route))
        with self._waiting.hold(1):
            return await asyncio.shield(self._opening[route])

    async def versions(self, served: Served) -> list[str]:
        """While the registry is down, just this one."""
        with contextlib.suppress(Exception):
            asking = asyncio.wrap_future(self._lookups.submit(version_numbers, served.name))
            return list(map(str, await asyncio.wait_for(asking, REFRESH_SECONDS)))
        return [served.version]

    async def _open(self, route: Route) -> Served:
        try:
            return self._keep(route, await asyncio.wait_for(self._fetch(route), _LOAD_SECONDS))
        except NotFoundError:
            raise
        except Exception as error:  # MLflow, its database and boto each have their own kinds
            reason = redact(str(error))[:500] or "The registry or the storage does not answer."
            raise UnavailableError(f"The model '{route[0]}' cannot be loaded. {reason}") from None
        finally:
            del self._opening[route]

    async def _fetch(self, route: Route) -> Served:
        def fetch() -> Served:
            version = find_version(*route)
            key = (version.name, str(version.version), version.source)
            if (served := self._loaded.get(key)) is None:
                operator = load_version(version, best_device())
                served = self._loaded.setdefault(key, Served(*key[:2], operator, operator.weight_bytes))
            return served

        return await asyncio.wrap_future(self._lookups.submit(fetch))

    def _keep(self, route: Route, served: Served) -> Served:
        self._routes[route] = served
        if route not in self._watchers:
            self._watchers[route] = asyncio.create_task(self._watch(route))
        while len(self._routes) > 1 and (
            len(self._routes) > _MOST_ROUTES or sum(each.weight_bytes for each in self.loaded()) > self.capacity
        ):
            self._drop(next(iter(self._routes)))
        return served

    def _drop(self, route: Route) -> None:
        del self._routes[route]
        self._watchers.pop(route).cancel()

    async def _watch(self, route: Route) -> None:
        """A new version is loaded beside the old one, which answers until then."""
        failures = 0
        while True:
            await asyncio.sleep(REFRESH_SECONDS * min(1 + failures, 5))
            try:
                self._keep(route, await self._fetch(route))
                failures = 0
            except NotFoundError:
                self._drop(route)
            except Exception as error:
                failures += 1
                _log.error("%s@%s stays at version %s: %s", *route, self._routes[route].version, redact(str(error)))
