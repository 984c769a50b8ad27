.PHONY: test-install

test: test-install

test-install: configure $(call packages,test) ## Install in each documented way, and run the examples there
	$(call debian,ccache default-jdk-headless git libjna-java pkg-config)
	$(PYTHON) -m pytest tests/install --confcutdir=tests/install $(PYTEST_FLAGS)
