//! Generates the wire types, with no need for protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/shardfeed.proto");
    let descriptors = protox::compile(["shardfeed.proto"], ["../../proto"])?;
    Ok(prost_build::Config::new().compile_fds(descriptors)?)
}
