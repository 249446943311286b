from rewarm.data.darknet.image_sets import ImageSet


def test_numbered_class_folders_keep_their_numbers_for_darknet_too(tmp_path):
    for number in range(12):
        (tmp_path / "train" / str(number)).mkdir(parents=True)
        (tmp_path / "train" / str(number) / "a.png").touch()
    assert ImageSet.open(tmp_path).class_keys() == tuple(map(str, range(12)))
