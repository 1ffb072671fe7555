"""Takes whatever the user's callables return to JAX's default device."""

from typing import Any

from shardfeed import _jax
from shardfeed._user import arrays
from shardfeed._user.ahead import Onward


class ToJax(Onward):
    def send(self, batch: Any) -> Any:
        return arrays.replace(batch, arrays.is_array, _jax.put)
