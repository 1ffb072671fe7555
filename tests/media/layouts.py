"""Folders of media as dicts of names and bytes, and archives of them."""

import io
import tarfile
import zipfile

from support import data


def files(*names):
    """Nothing here decodes them, so each holds just what tells it from the others."""
    return {name: f"bytes of {name}".encode() for name in names}


def tar(members, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            content = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def read(source, **options):
    """The rows, with each file's name in place of its bytes."""

    def named(value):
        return value.decode().removeprefix("bytes of ") if isinstance(value, bytes) else value

    return [{name: named(value) for name, value in row.items()} for row in data.read_rows(source, **options)]
