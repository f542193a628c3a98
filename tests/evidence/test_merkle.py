from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from custos.evidence import merkle
from tests.evidence.independent_verifier import tree_hash

LINES = [b"line %d" % n for n in range(70)]
LEAVES = merkle.leaf_hashes(LINES)
ROOTS = {size: tree_hash(LINES[:size]) for size in range(1, 71)}


def stored(lines):
    nodes = []
    merkle.grow(b"", 0, merkle.leaf_hashes(lines), nodes)
    by_id, reads = dict(nodes), []
    assert len(by_id) == len(nodes)

    def read_nodes(ids):
        reads.extend(ids)
        return {i: by_id[i] for i in ids}

    def read_lines(start, stop):
        reads.extend(range(start, stop))
        return lines[start:stop]

    return merkle.StoredTree(read_nodes, read_lines), reads


def test_the_empty_tree_has_the_hash_of_nothing():
    assert merkle.root_of(b"") == sha256(b"").digest()


@given(st.lists(st.integers(1, 69), max_size=8))
def test_a_tree_is_the_same_however_its_leaves_are_batched(cuts):
    frontier, nodes, at_once = b"", [], []
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), 70], strict=True):
        frontier = merkle.grow(frontier, start, LEAVES[start:stop], nodes)
        assert merkle.root_of(frontier) == ROOTS[stop]
    assert frontier == merkle.grow(b"", 0, LEAVES, at_once) == stored(LINES)[0].frontier(70)
    assert sorted(nodes) == sorted(at_once)


def test_every_leaf_is_proven_in_every_tree_and_nowhere_else():
    tree, _ = stored(LINES)
    for size, root in ROOTS.items():
        assert tree.root(size) == root
        for index in range(size):
            proof = tree.inclusion(index, size)
            assert merkle.is_included(LEAVES[index], index, size, proof, root)
            assert not merkle.is_included(LEAVES[index], index ^ 1, size, proof, root)
            assert not merkle.is_included(LEAVES[index - 1], index, size, proof, root)
            assert not merkle.is_included(LEAVES[index], index, size, [*proof, root], root)


def test_every_tree_is_proven_to_extend_the_smaller_ones_and_no_others():
    tree, _ = stored(LINES)
    for size, root in ROOTS.items():
        for old in range(1, size + 1):
            proof = tree.consistency(old, size)
            assert merkle.is_consistent(old, ROOTS[old], size, root, proof)
            assert not merkle.is_consistent(old, bytes(32), size, root, proof)
            assert not merkle.is_consistent(old, ROOTS[old], size, bytes(32), proof)
            assert not proof or not merkle.is_consistent(old, ROOTS[old], size, root, proof[1:])


def test_a_proof_reads_few_rows_of_a_large_tree():
    tree, reads = stored([b"%d" % n for n in range(100_003)])
    for prove in tree.inclusion, tree.consistency:
        reads.clear()
        assert len(prove(41_234, 100_003)) <= 18
        assert len(reads) <= 2 * 17 + 2 * 16


@pytest.mark.parametrize("old, size", [(0, 5), (6, 5), (-1, 5)])
def test_impossible_sizes_are_refused(old, size):
    with pytest.raises(ValueError):
        stored(LINES)[0].consistency(old, size)
