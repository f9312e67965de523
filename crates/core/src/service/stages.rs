//! The pure stages of a load balancer's reconcile: the core's rules around the provider's part.

use super::backends::{Backends, NodeChoice};
use super::provider::{DesireInput, Provider, ServiceContext};
use super::reader::Reader;
use super::request::Request;
use super::{exposure, parse, scheme};
use crate::engine::reconciler::Parsed;
use crate::k8s::service::Service;
use crate::model::annotation::common::NODE_SELECTOR;
use crate::model::network::Scheme;
use crate::model::problem::{Problem, Problems};
use crate::model::state::{DesiredState, Observed};

/// What a Service asks of one cloud.
pub struct CloudRequest<P: Provider> {
    request: Request,
    config: P::Config,
}

impl<P: Provider> CloudRequest<P> {
    pub(super) fn parse(service: &Service) -> Parsed<Self> {
        let mut reader = Reader::new(service);
        let mut request = parse::request(P::PROFILE, P::WEIGHTED_BACKENDS, &mut reader);
        let config = P::parse(&mut request, &mut reader);
        if request.affinity_timeout.is_some() {
            let why = "a client stays on its Node for as long as that Node is a backend";
            reader.not_honoured("spec.sessionAffinityConfig", why);
        }
        exposure::refuse_foreign_markers(&request, P::PROFILE, &mut reader);
        let (problems, warnings) = reader.finish();
        Parsed {
            request: Some(Self { request, config }),
            problems,
            warnings,
        }
    }
}

/// The core's decisions that come before the provider's `resolve` and `desire`.
pub(super) struct Groundwork<'a, P: Provider> {
    context: &'a ServiceContext<'a>,
    request: &'a CloudRequest<P>,
    observed: &'a [Observed<P::Resource>],
    backends: Backends,
    scheme: Scheme,
    warnings: Vec<String>,
}

impl<'a, P: Provider> Groundwork<'a, P> {
    pub(super) fn new(
        context: &'a ServiceContext<'a>,
        request: &'a CloudRequest<P>,
        observed: &'a [Observed<P::Resource>],
        default_scheme: Scheme,
    ) -> Result<Self, Problem> {
        let choice = node_choice::<P>(context.service());
        let backends = choice.backends(context.service(), context.caches);
        let mut warnings = Vec::new();
        if backends.nodes.is_empty() {
            if let NodeChoice::Selected(_) = choice {
                return Err(Problem::missing(format!(
                    "{} matches no Node, so the current backends stay: label a Node, or correct \
                     the selector",
                    NODE_SELECTOR.key
                )));
            }
            warnings.push("no Node is eligible as a backend".to_owned());
        }
        let (scheme, warning) = scheme::choose(&request.request, observed, default_scheme);
        warnings.extend(warning);
        Ok(Self {
            context,
            request,
            observed,
            backends,
            scheme,
            warnings,
        })
    }

    pub(super) fn input(&self) -> DesireInput<'_, P> {
        DesireInput {
            context: self.context,
            request: &self.request.request,
            config: &self.request.config,
            scheme: self.scheme,
            backends: &self.backends,
            existing: self.observed,
        }
    }

    pub(super) fn desire(
        self,
        resolved: P::Resolved,
    ) -> Result<DesiredState<P::Resource>, Problems> {
        let mut state = P::desire(&self.input(), resolved)?;
        scheme::check_stays_internal(&self.request.request, self.observed, &state.resources)?;
        state.warnings.splice(..0, self.warnings);
        Ok(state)
    }
}

pub(super) fn node_choice<P: Provider>(service: &Service) -> NodeChoice {
    NodeChoice::of(service, P::PROFILE.capabilities.node_selector)
}
