import transformers
from transformers.models.auto import configuration_auto, modeling_auto

from iron_analyze.inputs import shipped


def test_the_text_agrees_with_the_imported_library():
    assert shipped.transformers_version() == transformers.__version__
    names = {name: shipped.config_class_name(name) for name in shipped.model_types()}
    assert names == dict(configuration_auto.CONFIG_MAPPING_NAMES)
    for name in names:
        assert shipped.model_folder(name).name == configuration_auto.model_type_to_module_name(name)
    for name, classes in modeling_auto.MODEL_MAPPING_NAMES.items():
        first = classes if isinstance(classes, str) else classes[0]
        assert shipped.model_class_name(name, "MODEL_MAPPING_NAMES") == first
