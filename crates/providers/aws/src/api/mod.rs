//! The clients: the SDK for Elastic Load Balancing, and signed requests for the rest.
//!
//! The SDK's own retries are off, so that every attempt passes a [`RateLimiter`].

mod certificates;
mod credentials;
pub(crate) mod ec2;
pub(crate) mod elb;
mod endpoint;
mod errors;
mod paging;
pub(crate) mod patience;
mod signed;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use aws_config::BehaviorVersion;
use aws_config::timeout::TimeoutConfig;
use trimtab_core::SetupError;
use trimtab_core::cloud::RateLimiter;

use self::certificates::Certificates;
use self::credentials::CredentialsCache;
use self::ec2::Ec2;
use self::elb::Elb;
pub(crate) use self::endpoint::parse_region;
use self::endpoint::{Endpoint, Service};
use self::signed::SignedClient;
use self::trust::CaBundle;
use crate::options::Options;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(30);

pub(crate) struct Api {
    pub(crate) region: Option<String>,
    pub(crate) elb: Elb,
    pub(crate) ec2: Ec2,
    pub(crate) certificates: Certificates,
}

impl Api {
    pub(crate) async fn connect(
        options: &Options,
        limiter: &RateLimiter,
    ) -> Result<Self, SetupError> {
        let bundle = CaBundle::from_environment()?;
        let http = trust::http_client(bundle.as_ref())?;
        let deadlines = TimeoutConfig::builder()
            .connect_timeout(CONNECT_DEADLINE)
            .operation_attempt_timeout(ATTEMPT_DEADLINE)
            .build();
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(deadlines);
        if let Some(region) = &options.region {
            loader = loader.region(aws_config::Region::new(region.clone()));
        }
        if let Some(bundle) = bundle {
            loader = bundle.apply_to(loader)?;
        }
        let config = loader.load().await;

        let credentials = Arc::new(CredentialsCache::new(&config)?);
        let client = |service| {
            let endpoint = Endpoint::new(&config, service)?;
            let credentials = Arc::clone(&credentials);
            Ok(SignedClient::new(
                endpoint,
                http.clone(),
                credentials,
                limiter,
            ))
        };
        Ok(Self {
            region: config.region().map(ToString::to_string),
            ec2: Ec2::new(client(Service::Ec2)?, options.vpc_id.clone()),
            certificates: Certificates {
                acm: client(Service::Acm)?,
                iam: client(Service::Iam)?,
            },
            elb: Elb::new(
                &config,
                Arc::clone(&credentials),
                limiter,
                options.listener_lists,
            ),
        })
    }
}
