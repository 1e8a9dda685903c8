fn main() {
    if let Err(error) = pkg_config::probe_library("kiln") {
        panic!("install Kiln, and add its lib/pkgconfig to PKG_CONFIG_PATH if need be: {error}");
    }
}
