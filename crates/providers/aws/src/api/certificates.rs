use serde_json::json;
use trimtab_core::cloud::{CloudError, optional};

use super::{Api, send};

impl Api {
    /// Whether a listener in this region can use it. `arn` has been parsed as a certificate's.
    pub(crate) async fn has_certificate(&self, arn: &str) -> Result<bool, CloudError> {
        let (acm, iam) = (&self.signer.acm, &self.signer.iam);
        let found = if arn.contains(":server-certificate/") {
            let name = arn.rsplit('/').next().unwrap_or_default().to_owned();
            let parameters = [("ServerCertificateName".to_owned(), name)];
            self.query(iam, "2010-05-08", "GetServerCertificate", &parameters)
                .await
        } else if arn.split(':').nth(3) == Some(acm.region()) {
            let headers = [
                ("content-type", "application/x-amz-json-1.1"),
                ("x-amz-target", "CertificateManager.DescribeCertificate"),
            ];
            self.post(
                acm,
                "DescribeCertificate",
                &headers,
                &json!({"CertificateArn": arn}).to_string(),
            )
            .await
        } else {
            return Ok(false);
        };
        Ok(optional(found)?.is_some())
    }

    pub(crate) async fn has_tls_policy(&self, name: &str) -> Result<bool, CloudError> {
        let found = send!(
            self,
            "DescribeSSLPolicies",
            self.elb.describe_ssl_policies().names(name)
        )
        .await;
        Ok(optional(found)?.is_some_and(|found| !found.ssl_policies().is_empty()))
    }
}
