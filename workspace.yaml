load_from:
  - python_module: {module_name: sqai_defs.definitions, location_name: sqai}
