//! EXO2-HMAC-SHA256, for requests without a query: trimtab sends no others.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::ExposeSecret;

use crate::setup::Credentials;

/// Returns the value of the `Authorization` header. `expires` is in Unix seconds.
pub(super) fn authorization(
    credentials: &Credentials,
    method: &str,
    path: &str,
    body: &str,
    expires: u64,
) -> String {
    let key = hmac::Key::new(
        hmac::HMAC_SHA256,
        credentials.secret.expose_secret().as_bytes(),
    );
    let text = format!("{method} {path}\n{body}\n\n\n{expires}");
    let signature = BASE64_STANDARD.encode(hmac::sign(&key, text.as_bytes()));
    format!(
        "EXO2-HMAC-SHA256 credential={},expires={expires},signature={signature}",
        credentials.key
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_vendors_signer() {
        let credentials = Credentials::new(
            "EXO0123456789abcdef01234567",
            &"made-up-secret-for-tests".into(),
        );
        let header = authorization(
            &credentials.unwrap(),
            "POST",
            "/v2/load-balancer",
            r#"{"name":"web"}"#,
            1_800_000_000,
        );
        assert_eq!(
            header,
            "EXO2-HMAC-SHA256 credential=EXO0123456789abcdef01234567,expires=1800000000,\
             signature=idHjLXTDNUtsoIkBAsDsrhCR3TGWv7Tbsp89bkuXHnI="
        );
    }
}
