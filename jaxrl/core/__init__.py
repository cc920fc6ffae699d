"""The contracts, settings and registries that everything else is built on."""
