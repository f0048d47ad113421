//! The life of the plugin process: listen, announce the address, serve, and exit when told or
//! when Terraform is gone.

use std::error::Error;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use futures_util::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::{Connected, Server};
use tonic::{Request, Response, Status};

use super::proto::controller::{Empty, grpc_controller_server as controller};
use super::proto::provider_server::ProviderServer;
use super::{Discovery, grpc, logging, signals, tls};

const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";

/// Providers written in Go accept messages of this size. A large server pool exceeds tonic's
/// default of 4 MiB.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// How often the provider looks whether Terraform is still there.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// How long the provider may outlive Terraform.
const TIME_TO_TIDY_UP: Duration = Duration::from_secs(10);

/// Whether Terraform or OpenTofu started this process as a plugin.
pub fn started_by_terraform() -> bool {
    std::env::var("TF_PLUGIN_MAGIC_COOKIE").is_ok_and(|cookie| cookie == MAGIC_COOKIE)
}

/// Serves `provider` until Terraform has finished with it.
pub async fn serve(provider: impl Discovery) -> Result<(), Box<dyn Error>> {
    logging::start();
    // Ctrl-C reaches the whole process group. The provider ignores it, since state would otherwise
    // lack the changes in flight.
    tokio::spawn(signals::interrupt());
    // A hangup ends Terraform unless that runs under `nohup`, and the provider follows Terraform.
    tokio::spawn(signals::hangup());

    let (address, connections) = listen().await?;
    let Ok(client_certificate) = std::env::var("PLUGIN_CLIENT_CERT") else {
        return run(provider, &format!("{address}|grpc|"), connections).await;
    };
    let (acceptor, certificate) = tls::acceptor(&client_certificate)?;
    let connections = connections.filter_map(move |connection| {
        let acceptor = acceptor.clone();
        // A client that fails the handshake is dropped, and the server goes on.
        async move {
            let secured = acceptor.accept(connection.ok()?).await.ok()?;
            Some(Ok(secured))
        }
    });
    let certificate = BASE64_STANDARD_NO_PAD.encode(certificate);
    let announcement = format!("{address}|grpc|{certificate}");
    run(provider, &announcement, connections).await
}

#[cfg(unix)]
async fn listen() -> std::io::Result<(
    String,
    impl Stream<Item = std::io::Result<tokio::net::UnixStream>>,
)> {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::Builder::new()
        .prefix("plugin")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let path = folder.path().join("s");
    let listener = tokio::net::UnixListener::bind(&path)?;
    let connections = futures_util::stream::poll_fn(move |context| {
        // The stream owns the folder, which is removed with it.
        let _ = &folder;
        listener
            .poll_accept(context)
            .map(|accepted| Some(accepted.map(|(connection, _)| connection)))
    });
    Ok((format!("unix|{}", path.display()), connections))
}

#[cfg(not(unix))]
async fn listen() -> std::io::Result<(
    String,
    impl Stream<Item = std::io::Result<tokio::net::TcpStream>>,
)> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = format!("tcp|{}", listener.local_addr()?);
    Ok((
        address,
        tonic::transport::server::TcpIncoming::from(listener).with_nodelay(Some(true)),
    ))
}

async fn run<C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static>(
    provider: impl Discovery,
    announcement: &str,
    connections: impl Stream<Item = std::io::Result<C>>,
) -> Result<(), Box<dyn Error>> {
    writeln!(std::io::stdout(), "1|6|{announcement}")?;
    let shutdown = CancellationToken::new();
    let provider = Arc::new(provider);
    let close = Box::new({
        let provider = provider.clone();
        move || provider.close()
    });
    tokio::spawn({
        let provider = provider.clone();
        async move {
            signals::termination().await;
            provider.stop();
        }
    });
    let server = Server::builder()
        .add_service(
            ProviderServer::new(grpc::Service(provider.clone()))
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .add_service(controller::GrpcControllerServer::new(Controller {
            close,
            shutdown: shutdown.clone(),
        }))
        .serve_with_incoming_shutdown(connections, shutdown.cancelled());
    tokio::select! {
        result = server => Ok(result?),
        // The provider is not closed, so that its note tells the next run of a killed apply.
        () = terraform_is_gone() => {
            let _ = tokio::time::timeout(TIME_TO_TIDY_UP, provider.tidy_up()).await;
            Ok(())
        }
    }
}

/// A Terraform that is killed sends no shutdown, and its signal may not reach this process. It
/// reads and discards our output for as long as it lives, so a write to that fails once it is gone.
/// That holds on every platform, and through a wrapper script.
async fn terraform_is_gone() {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        if writeln!(std::io::stdout()).is_err() {
            return;
        }
    }
}

struct Controller {
    /// This runs before the answer, since Terraform may start the next process right after it.
    close: Box<dyn Fn() + Send + Sync>,
    shutdown: CancellationToken,
}

#[tonic::async_trait]
impl controller::GrpcController for Controller {
    async fn shutdown(&self, _: Request<Empty>) -> Result<Response<Empty>, Status> {
        (self.close)();
        self.shutdown.cancel();
        Ok(Response::new(Empty {}))
    }
}
