"""Formulas as C. The kernels' own tests check the values that they give."""

import re

import pytest

from megarray.cuda.rendering import ENUM, rendered
from megarray.cuda.sources import source
from megarray.plans.activations import ACTIVATIONS, PARAMETERS

COORDINATE = "(interpolation) float source_coordinate(const float row[3], float x, float y);"
ACTIVATE = """FORMULA(adapters) template <Activation ACTIVATION, class Number>
Number activate(Number value, const Number parameters[2]);"""


def test_only_a_fused_formula_is_contracted():
    assert "fma" not in rendered(f"FORMULA{COORDINATE}")
    assert "fma(row[1], y, v0_)" in rendered(f"FUSED_FORMULA{COORDINATE}")


def test_constants_take_the_type_of_the_values():
    text = rendered(f"enum class Activation {{ gelu, tanh, h_swish }};\n{ACTIVATE}")
    assert re.findall(r"(\w*)\(?-?\d+\.\d", text).count("Number") == text.count(".") > 30


def test_values_of_different_types_do_not_mix():
    with pytest.raises(TypeError, match="cannot combine float32 and float64"):
        rendered("FORMULA(interpolation) float normalised(float value, double shift, float gain);")


def test_integers_are_refused_where_a_formula_needs_floats():
    assert "takes floats" in rendered(f"enum class Activation {{ sigmoid }};\n{ACTIVATE}")
    assert "takes floats" not in rendered(f"enum class Activation {{ relu }};\n{ACTIVATE}")


def test_an_activation_without_a_formula_is_an_error():
    with pytest.raises(KeyError, match="mish"):
        rendered(f"enum class Activation {{ relu, mish }};\n{ACTIVATE}")


def test_the_kernels_know_every_activation():
    known = re.findall(r"\w+", dict(ENUM.findall(source("finish.cu")))["Activation"])
    assert set(known) == {x.name for x in ACTIVATIONS.values()} | set(PARAMETERS)


def test_a_record_is_built_from_its_fields_and_results_form_a_vector():
    text = rendered(
        "enum class Standard { bt601, bt709 };\nFORMULA(yuv) template <Standard STANDARD, "
        "bool FULL_RANGE> Vec<float, 3> to_rgb(float y, float u, float v);"
    )
    assert len(re.findall(r"return \{\{\w+, \w+, \w+\}\};", text)) == 4
    assert "float(1.40" in text and "float(1.57" in text


def test_a_compiler_s_messages_keep_the_file_s_line_numbers():
    assert rendered(f"\n\nFORMULA{COORDINATE} after").endswith("\n#line 3\n after")
