import numpy as np
import pytest

from herbx_cloud.labelling.pool import fingerprints
from herbx_cloud.labelling.pool.fingerprints import duplicate_pairs, fingerprint


def textures(count, seed=0):
    """Rings with the smoothness of a seed's."""
    rng = np.random.RandomState(seed)
    spectra = rng.standard_normal((count, 8, 66)).view(complex) * 0.9 ** np.arange(33)
    return (np.fft.irfft(spectra) * 150).round().astype(np.int8)


def copy_of(rings, number):
    """Turned, perhaps mirrored, and so noisy that it correlates at about 0.93."""
    turned = np.roll(rings[:, :: (-1) ** number], number, axis=1)
    return (turned + 0.4 * textures(1, seed=number + 1)[0]).astype(np.int8)


def test_copies_are_found_in_a_crowd_without_comparing_all_pairs(monkeypatch):
    crowd = textures(3000)
    photos = [*map(fingerprint, crowd), *(fingerprint(copy_of(crowd[n], n)) for n in range(200))]
    compared, correlation = [], fingerprints._correlation

    def counted(rings, others):
        compared.append(len(rings))
        return correlation(rings, others)

    monkeypatch.setattr(fingerprints, "_correlation", counted)
    assert set(duplicate_pairs(photos, 0)) == {(3000 + n, n) for n in range(200)}
    assert sum(compared) < len(photos)
    assert set(duplicate_pairs(photos, 3198)) == {(3198, 198), (3199, 199)}


def test_a_thousand_copies_of_one_photo_make_a_chain_not_a_million_pairs():
    pairs = set(duplicate_pairs([fingerprint(textures(1)[0])] * 1000, 0))
    assert {later for later, _ in pairs} == set(range(1, 1000))
    assert len(pairs) < 20_000


@pytest.mark.parametrize("photos", [[], [b""], [fingerprint(np.zeros((8, 64), np.int8))] * 3])
def test_photos_without_texture_are_nobodys_copies(photos):
    assert list(duplicate_pairs(photos, 0)) == []


def test_stored_keys_are_still_the_ones_that_are_made():
    stored = fingerprint(textures(1)[0])
    assert (len(stored), stored[-16:].hex()) == (640, "211f0b2b223b3f0e180f02190e253d3d")
