"""Damage to a directory store, as an accident or a careful forger would leave it."""

import hashlib
import json

from retention_assets.format.manifest import Manifest


def flip_byte(path, offset=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if offset is None else offset] ^= 0x01
    overwrite(path, content)


def overwrite(path, content):
    path.unlink()
    path.write_bytes(content)


def forge(site, edit, *, ledger_too=True):
    """Edit the newest manifest and give it a right checksum, and by default the ledger too."""
    path = site.files()[-1]
    fields = json.loads(path.read_bytes())
    edit(fields)
    overwrite(path, Manifest.model_validate(fields).to_bytes())
    if ledger_too:
        site.sql(
            "update tb_log_archive_run set manifest_sha256 = %s where manifest_key like %s",
            hashlib.sha256(path.read_bytes()).hexdigest(),
            f"%{path.name}",
        )
