#!/bin/sh
# The wheel's linker. maturin passes rustc's arguments on to zig, which knows the symbols of every glibc.
exec maturin zig cc -- -target "$ARCH-linux-gnu.2.28" "$@"
