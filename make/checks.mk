# A CSV file of convolutions for `make test-shapes`, with the columns that tests/limits/outside_shapes_test.cpp names.
CONV_SHAPES ?= $(wildcard ../shared/conformance/conv_shapes.csv)
LIMIT_TESTS := $(BUILD)/tests/limits/retrograd_limit_tests --gtest_brief=1
CPP_TESTS := tests/cpp/retrograd_tests --gtest_brief=1

test-long: test-rounds test-shapes test-large ## Run the tests that take too long for CI

test-rounds: build
	RETROGRAD_TEST_ROUNDS=20 $(BUILD)/$(CPP_TESTS)

test-shapes: build
	RETROGRAD_CONV_SHAPES=$(CONV_SHAPES) $(LIMIT_TESTS) --gtest_filter='LongOutside*'

test-large: build
	$(LIMIT_TESTS) --gtest_filter='LongLarge*'
