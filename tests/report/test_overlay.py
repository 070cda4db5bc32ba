import numpy as np
import pytest

import qpcell
from tests.tissue import fluorescence


def test_the_picture_shows_the_channel_in_which_the_nuclei_were_found():
    nuclei = fluorescence()[0].squeeze()
    image = np.dstack([np.zeros_like(nuclei), nuclei])
    cells = qpcell.detect(image, pixel_size_um=0.5, channel=1, nuclei_only=True)
    picture = qpcell.overlay(image, cells, longest_side_px=max(nuclei.shape))
    assert np.corrcoef(picture[..., 2].ravel(), nuclei.ravel())[0, 1] > 0.8


@pytest.mark.parametrize("options", [{"window": (0, 0, 0, 0)}, {"window": (9, 9, -5, 5)}, {"longest_side_px": 0}])
def test_a_picture_of_no_size_is_refused(options):
    with pytest.raises(qpcell.UsageError, match="above 0"):
        qpcell.overlay(np.zeros((20, 20, 3), np.uint8), [], **options)
