//! Looks up certificates in ACM and IAM.

use serde_json::json;
use trimtab_core::cloud::{CloudError, optional};

use super::signed::{Parameters, SignedClient};

const IAM_VERSION: &str = "2010-05-08";

pub(crate) struct Certificates {
    pub(super) acm: SignedClient,
    pub(super) iam: SignedClient,
}

impl Certificates {
    /// Whether a listener in this region can use the certificate with this ARN.
    pub(crate) async fn exists(&self, arn: &str) -> Result<bool, CloudError> {
        let reply = if arn.contains(":server-certificate/") {
            let name = arn.rsplit('/').next().unwrap_or_default();
            let parameters = Parameters::default().with("ServerCertificateName", name);
            self.iam
                .query(IAM_VERSION, "GetServerCertificate", &parameters)
                .await
        } else if arn.split(':').nth(3) == Some(self.acm.region()) {
            let headers = [
                ("content-type", "application/x-amz-json-1.1"),
                ("x-amz-target", "CertificateManager.DescribeCertificate"),
            ];
            let body = json!({"CertificateArn": arn}).to_string();
            self.acm.post("DescribeCertificate", &headers, &body).await
        } else {
            return Ok(false);
        };
        Ok(optional(reply)?.is_some())
    }
}
