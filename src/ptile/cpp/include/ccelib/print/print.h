// `cce::printf` is always declared.
