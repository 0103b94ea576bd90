"""One HTML page about a model, with charts and a calculator, that needs no network."""
