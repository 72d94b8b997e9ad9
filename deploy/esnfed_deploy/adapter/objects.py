"""The only Flower objects that an envelope is made of. Both ends refuse any others unopened.

Flower would follow a tree of any depth, and build arrays whose chunks repeat any number of times.
"""

from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import is_valid_sha256_hash, iterate_object_tree

from esnfed_protocols.envelope import MAX_PARTS

_KINDS = (b"Message ", b"RecordDict ", b"ConfigRecord ")


def is_envelope_tree(tree: ObjectTree) -> bool:
    """A message, its content unless it is an error, and that content's head and parts."""
    is_shaped = len(tree.children) <= 1 and all(
        len(content.children) <= 1 + MAX_PARTS and not any(record.children for record in content.children)
        for content in tree.children
    )
    return is_shaped and all(is_valid_sha256_hash(each.object_id) for each in iterate_object_tree(tree))


def is_envelope_object(content: bytes) -> bool:
    return content.startswith(_KINDS)
