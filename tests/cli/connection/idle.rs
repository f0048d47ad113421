//! The other side closes connections that the provider means to use again.

use testbed::{Closer, Farewell};

use super::*;

#[test]
fn a_connection_that_is_closed_while_idle_is_replaced() -> Result<()> {
    let shop = Shop::start(Options::with(SHOP))?;
    let front = relay(&shop.bed, "127.0.0.1", "timeout http-keep-alive 1ms")?;
    shop.tf
        .connect(format!("http://127.0.0.1:{}", front.port(1)));
    shop.assert_works()?;
    shop.assert_works()
}

#[test]
fn a_connection_that_is_closed_as_it_is_reused_fails_nothing() -> Result<()> {
    real_api_only!();
    let shop = Shop::start(Options::with(SHOP))?;
    shop.tf.skip_plan_check();
    let methods = ["GET", "POST", "PUT", "DELETE"].map(|method| (method, Farewell::Silence));
    let timeouts = ["GET", "POST"].map(|method| (method, Farewell::RequestTimeout));
    for (round, (method, farewell)) in methods.into_iter().chain(timeouts).enumerate() {
        let closer = Closer::start(shop.bed.url(), method, farewell)?;
        shop.tf.connect(closer.url());
        // A section is changed in a transaction, which takes every method.
        let limit = (100 + round).to_string();
        shop.assert_works_with(&format!(
            "resource \"haproxy_frontend\" \"b\" {{\n name = \"b\"\n maxconn = {limit}\n}}\n"
        ))?;
        assert!(closer.take_closed() > 0, "{method} {farewell:?}");
        let stats = shop.bed.command("show stat b 1 -1 typed")?;
        assert!(
            stats
                .lines()
                .any(|line| line.contains(".slim.") && line.ends_with(&limit)),
            "{stats}"
        );
        assert_eq!(shop.bed.api().open_transactions()?, 0);
    }
    Ok(())
}
