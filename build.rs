//! Generates the gRPC servers from `proto/`, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    // The crate embeds this folder, and the compiler does not notice a new file in it.
    println!("cargo::rerun-if-changed=catalog");
    let files = protox::compile(["tfplugin6.proto", "controller.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .compile_fds(files)?;
    Ok(())
}
