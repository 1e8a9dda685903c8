//! Links the Kiln that pkg-config finds, or else builds the one that this crate lies in, and links that statically.
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    match pkg_config::probe_library("kiln") {
        // Cargo passes no rpath on to a program, so the program's own build script takes it from DEP_KILN_LIBDIR.
        Ok(_) => println!("cargo:libdir={}", pkg_config::get_variable("kiln", "libdir")?),
        Err(_) => link_statically(&build()?)?,
    }
    Ok(())
}

/// Gives CMake's build folder.
fn build() -> Result<PathBuf> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    if !source.join("capi/include/kiln.h").exists() {
        return Err("this copy of the crate lacks Kiln's source; install Kiln, or depend on the crate by git".into());
    }
    for part in ["CMakeLists.txt", "cmake", "include", "lib", "capi/include"] {
        println!("cargo:rerun-if-changed={}", source.join(part).display());
    }
    let folder = Path::new(&env::var("OUT_DIR")?).join("build");
    let query = folder.join(".cmake/api/v1/query");
    fs::create_dir_all(&query)?;
    fs::write(query.join("codemodel-v2"), "")?;

    let mut cmake = cmake::Config::new(source);
    for option in ["BUILD_BENCHMARKS", "BUILD_EXAMPLES", "BUILD_TESTS", "BUILD_TOOLS", "INSTALL"] {
        cmake.define(format!("KILN_{option}"), "OFF");
    }
    for target in ["kiln_shared", "kiln_capi_archive"] {
        cmake.profile("Release").build_target(target).build();
    }
    Ok(folder)
}

/// What CMake's file API says of a target in the release build.
fn describe(folder: &Path, target: &str) -> Result<Value> {
    for entry in fs::read_dir(folder.join(".cmake/api/v1/reply"))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&format!("target-{target}-Release-")) {
            return Ok(serde_json::from_slice(&fs::read(entry.path())?)?);
        }
    }
    Err(format!("CMake does not describe {target}").into())
}

/// Links what libkiln is made of: the C ABI's archive, and all that the shared library is linked with.
fn link_statically(folder: &Path) -> Result<()> {
    let (archive, shared) = (describe(folder, "kiln_capi_archive")?, describe(folder, "kiln_shared")?);
    let fragments = shared["link"]["commandFragments"].as_array().ok_or("CMake gives no link line")?;
    let libraries = fragments.iter().filter(|fragment| fragment["role"] == "libraries");
    let items: Vec<&str> = [&archive["artifacts"][0]["path"]]
        .into_iter()
        .chain(libraries.map(|fragment| &fragment["fragment"]))
        .filter_map(|item| Some(item.as_str()?.trim_matches('"')))
        .collect();
    for (index, item) in items.iter().enumerate() {
        // Rust takes each library once, and an archive must follow all that use it.
        if !items[index + 1..].contains(item) {
            link_item(folder, item);
        }
    }
    match (env::var("CARGO_CFG_TARGET_VENDOR")?.as_str(), env::var("CARGO_CFG_TARGET_ENV")?.as_str()) {
        (_, "msvc") => {}
        ("apple", _) => println!("cargo:rustc-link-lib=c++"),
        _ => println!("cargo:rustc-link-lib=stdc++"),
    }
    Ok(())
}

fn link_item(folder: &Path, item: &str) {
    let item = item.trim_start_matches("/WHOLEARCHIVE:").trim_start_matches("-Wl,-force_load,");
    // Ninja's paths start at the build folder, and other generators' at the target's own.
    let file = [folder.join(item), folder.join("capi").join(item)].into_iter().find(|path| path.is_file());
    if let Some(file) = file {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let kind = match file.extension().and_then(|suffix| suffix.to_str()) {
            // Targets register themselves, and nothing else refers to them.
            Some("a" | "lib") if name.contains("kiln_") => "static:+whole-archive,-bundle,",
            Some("a" | "lib") => "static:-bundle,",
            _ => "dylib:",
        };
        println!("cargo:rustc-link-search=native={}", file.with_file_name("").display());
        println!("cargo:rustc-link-lib={kind}+verbatim={name}");
    } else if let Some(name) = item.strip_prefix("-l").or(item.strip_suffix(".lib")) {
        println!("cargo:rustc-link-lib={name}");
    } else if let Some(name) = item.strip_prefix("-Wl,-framework,") {
        println!("cargo:rustc-link-lib=framework={name}");
    }
}
