from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)  # so as not to hide NVIDIA's `cuda.bindings`
