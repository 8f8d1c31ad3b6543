"""What the catalog learnt from a ready-made episode, kept beside its files.

It has no raw files to convert again, so this is how a catalog from an older backup gets it back.
"""

import json
from dataclasses import asdict, replace

from egoverse.db.bundles import Bundle
from egoverse.db.manifest import MAX_BYTES, digest_of
from egoverse.db.processing import Product
from egoverse.db.store import Store
from egoverse.errors import DataError

VERSION, SUFFIX = 1, ".json"


def keep(store: Store, bundle: Bundle, product: Product) -> None:
    """The episode's own attributes may name its demonstrator, and are left out."""
    extra = {name: value for name, value in bundle.metadata.extra.items() if name in bundle.given}
    body = {
        "bundle": bundle.with_metadata(extra=extra).model_dump(mode="json"),
        "product": asdict(replace(product, described=product.described | {"operator": ""})),
    }
    key = product.columns["zarr_processed_path"].rpartition("/")[0] + SUFFIX
    store.put(key, json.dumps([VERSION, digest_of(body), body]).encode())


def read(store: Store, key: str) -> tuple[Bundle, Product]:
    try:
        version, digest, body = json.loads(store.get(key, (0, MAX_BYTES)))
        if version != VERSION or digest != digest_of(body):
            raise ValueError("it is damaged, or needs a newer egoverse")
    except (ValueError, TypeError, RecursionError) as error:
        raise DataError(f"its receipt cannot be read: {error}") from None
    return Bundle.parse(body["bundle"], key), Product(**body["product"])
