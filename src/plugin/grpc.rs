//! The RPC handlers. Each decodes its request, calls the provider and encodes the answer.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};

use futures_util::{FutureExt, stream};
use tonic::{Request, Response, Status};

use super::{
    Attribute, Diagnostics, Discovery, IdentitySchema, Instance, Lazy, Path, Query, Schema, Type,
    Usage, Value, msgpack, proto,
};

pub struct Service<P>(pub Arc<P>);

type RpcResult<T> = Result<Response<T>, Status>;

/// Awaits a provider call. A panic becomes an error of that call alone, and gives `None`.
async fn guard<T>(call: impl Future<Output = T>, panics: &mut Diagnostics) -> Option<T> {
    let panic = match AssertUnwindSafe(call).catch_unwind().await {
        Ok(result) => return Some(result),
        Err(panic) => panic,
    };
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    let detail = format!(
        "The provider panicked: {}. The resource's state was kept. Please report this as a bug.",
        text.unwrap_or("no message")
    );
    panics.error(Path::default(), "Bug in the provider", detail);
    None
}

/// Runs `$call`, which writes to `$report`, under [`guard`]. Gives its result and the diagnostics.
macro_rules! call {
    (|$report:ident| $call:expr) => {{
        let (mut report, mut panics) = (Diagnostics::default(), Diagnostics::default());
        let $report = &mut report;
        let result = guard(async { $call }, &mut panics).await;
        report.0.extend(panics.0);
        (result, Vec::<proto::Diagnostic>::from(report))
    }};
}

fn decode(value: &Option<proto::DynamicValue>) -> Result<Value, Status> {
    let bytes = value
        .as_ref()
        .map(|value| value.msgpack.as_slice())
        .unwrap_or_default();
    msgpack::decode(bytes).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn stored(stored: &Option<proto::Stored>) -> Result<Value, Status> {
    let json = stored
        .as_ref()
        .map(|stored| stored.json.as_slice())
        .unwrap_or_default();
    serde_json::from_slice::<serde_json::Value>(json)
        .map(Value::from)
        .map_err(|error| Status::invalid_argument(format!("the stored state is not JSON: {error}")))
}

fn encode(
    value: &Value,
    schemas: &BTreeMap<String, Lazy<Schema>>,
    name: &str,
) -> Result<Option<proto::DynamicValue>, Status> {
    let schema = schemas
        .get(name)
        .ok_or_else(|| Status::not_found(format!("this provider has no type {name}")))?;
    Ok(Some(proto::DynamicValue {
        msgpack: msgpack::encode(value, &schema.attributes)?,
    }))
}

impl<P: Discovery> Service<P> {
    fn identity_schema(&self, name: &str) -> Result<&IdentitySchema, Status> {
        self.0
            .identities()
            .get(name)
            .ok_or_else(|| Status::not_found(format!("{name} has no identity")))
    }

    /// The identity of the resource with this state. It follows a rename.
    fn identity(&self, name: &str, state: &Value) -> Result<Option<proto::Identity>, Status> {
        let schema = self.0.identities().get(name).filter(|_| !state.is_null());
        Ok(schema.map(|it| it.encode(&it.of(state))).transpose()?)
    }

    fn attributes(&self, name: &str) -> impl Iterator<Item = &Attribute> {
        self.0
            .schemas()
            .resources
            .get(name)
            .into_iter()
            .flat_map(|schema| &schema.attributes)
    }

    fn write_only(&self, name: &str) -> impl Iterator<Item = &str> {
        self.attributes(name)
            .filter(|attribute| attribute.usage == Usage::WriteOnly)
            .map(|attribute| attribute.name.as_str())
    }

    fn functions(&self) -> HashMap<String, proto::Function> {
        let functions = self.0.functions().iter();
        functions
            .map(|function| (function.name.to_owned(), function.into()))
            .collect()
    }

    fn encode_resource(
        &self,
        value: &Value,
        name: &str,
    ) -> Result<Option<proto::DynamicValue>, Status> {
        encode(value, &self.0.schemas().resources, name)
    }
}

#[tonic::async_trait]
impl<P: Discovery> proto::provider_server::Provider for Service<P> {
    async fn get_provider_schema(
        &self,
        _: Request<proto::Empty>,
    ) -> RpcResult<proto::SchemaResponse> {
        let schemas = self.0.schemas();
        let convert = |schemas: &BTreeMap<String, Lazy<Schema>>| -> HashMap<_, _> {
            schemas
                .iter()
                .map(|(name, schema)| (name.clone(), LazyLock::force(schema).into()))
                .collect()
        };
        // Every command waits for this answer, so a second thread makes the schemas too, starting
        // with the last.
        let (resources, data_sources) = std::thread::scope(|scope| {
            let all = schemas
                .data_sources
                .values()
                .chain(schemas.resources.values());
            scope.spawn(|| all.rev().for_each(|it| _ = LazyLock::force(it)));
            (convert(&schemas.resources), convert(&schemas.data_sources))
        });
        Ok(Response::new(proto::SchemaResponse {
            provider: Some((&schemas.provider).into()),
            resources,
            data_sources,
            functions: self.functions(),
            lists: self
                .0
                .identities()
                .iter()
                .map(|(name, schema)| (name.clone(), (&schema.list).into()))
                .collect(),
            diagnostics: Vec::new(),
            capabilities: Some(proto::Capabilities {
                plan_destroy: true,
                move_resource_state: true,
                schema_call_is_optional: true,
            }),
        }))
    }

    async fn validate_provider_config(
        &self,
        request: Request<proto::ValidateProviderRequest>,
    ) -> RpcResult<proto::ValidateProviderResponse> {
        let config = decode(&request.get_ref().config)?;
        let (_, diagnostics) = call!(|report| self.0.validate_provider(&config, report));
        Ok(Response::new(proto::ValidateProviderResponse {
            diagnostics,
        }))
    }

    async fn validate_resource_config(
        &self,
        request: Request<proto::ValidateResourceRequest>,
    ) -> RpcResult<proto::DiagnosticsResponse> {
        let request = request.into_inner();
        let config = decode(&request.config)?;
        let (_, diagnostics) = call!(|report| {
            let supported = request.capabilities.is_some_and(|client| client.write_only);
            for name in self
                .write_only(&request.type_name)
                .filter(|name| !supported && !config.get(name).is_null())
            {
                let detail = format!(
                    "`{name}` is write-only, which takes Terraform or OpenTofu 1.11. Upgrade, or use the attribute without `_wo`."
                );
                report.error(
                    Path::to(name),
                    "Write-only attributes are not supported",
                    detail,
                );
            }
            self.0
                .validate_resource(&request.type_name, &config, report);
        });
        Ok(Response::new(proto::DiagnosticsResponse { diagnostics }))
    }

    async fn validate_data_resource_config(
        &self,
        request: Request<proto::ConfigRequest>,
    ) -> RpcResult<proto::DiagnosticsResponse> {
        let request = request.into_inner();
        let config = decode(&request.config)?;
        let (_, diagnostics) =
            call!(|report| self
                .0
                .validate_data_source(&request.type_name, &config, report));
        Ok(Response::new(proto::DiagnosticsResponse { diagnostics }))
    }

    async fn configure_provider(
        &self,
        request: Request<proto::ConfigureRequest>,
    ) -> RpcResult<proto::DiagnosticsResponse> {
        let config = decode(&request.get_ref().config)?;
        let (_, diagnostics) = call!(|report| self.0.configure(&config, report));
        Ok(Response::new(proto::DiagnosticsResponse { diagnostics }))
    }

    async fn upgrade_resource_state(
        &self,
        request: Request<proto::UpgradeRequest>,
    ) -> RpcResult<proto::StateResponse> {
        let request = request.into_inner();
        let mut state = stored(&request.stored)?;
        // Another provider may have stored a number where we have a string, and Terraform does not
        // convert it.
        for attribute in self.attributes(&request.type_name) {
            if let (Type::String, Value::Int(number)) = (&attribute.ty, state.get(&attribute.name))
            {
                state.set(&attribute.name, number.to_string());
            }
        }
        // Encoding adds the attributes that the stored state lacks, as nulls.
        let state = self.encode_resource(&state, &request.type_name)?;
        Ok(Response::new(proto::StateResponse {
            state,
            diagnostics: Vec::new(),
        }))
    }

    async fn read_resource(
        &self,
        request: Request<proto::ReadRequest>,
    ) -> RpcResult<proto::ReadResponse> {
        let request = request.into_inner();
        let prior = Instance {
            state: decode(&request.state)?,
            private: request.private.clone(),
        };
        let (result, diagnostics) =
            call!(|report| self.0.read(&request.type_name, prior, report).await);
        let identity = match &result {
            Some(new) => self.identity(&request.type_name, &new.state)?,
            None => request.identity,
        };
        let (state, private) = match result {
            Some(new) => (
                self.encode_resource(&new.state, &request.type_name)?,
                new.private,
            ),
            None => (request.state, request.private),
        };
        Ok(Response::new(proto::ReadResponse {
            state,
            private,
            identity,
            diagnostics,
        }))
    }

    async fn plan_resource_change(
        &self,
        request: Request<proto::PlanRequest>,
    ) -> RpcResult<proto::PlanResponse> {
        let request = request.into_inner();
        let prior = Instance {
            state: decode(&request.prior)?,
            private: request.private,
        };
        let (config, proposed) = (decode(&request.config)?, decode(&request.proposed)?);
        let (plan, diagnostics) = call!(|report| self
            .0
            .plan(&request.type_name, &prior, &config, proposed, report)
            .await);
        let plan = plan.unwrap_or_default();
        Ok(Response::new(proto::PlanResponse {
            planned: self.encode_resource(&plan.state, &request.type_name)?,
            requires_replace: plan.replace.into_iter().map(Into::into).collect(),
            identity: request.identity.filter(|_| !prior.state.is_null()),
            private: plan.private.unwrap_or(prior.private),
            diagnostics,
        }))
    }

    async fn apply_resource_change(
        &self,
        request: Request<proto::ApplyRequest>,
    ) -> RpcResult<proto::ApplyResponse> {
        let request = request.into_inner();
        let prior = Instance {
            state: decode(&request.prior)?,
            private: request.private.clone(),
        };
        let held = request.identity.filter(|_| !prior.state.is_null());
        let mut planned = decode(&request.planned)?;
        if self.write_only(&request.type_name).next().is_some() {
            let config = decode(&request.config)?;
            self.write_only(&request.type_name)
                .for_each(|name| planned.set(name, config.get(name).clone()));
        }
        let (result, diagnostics) = call!(|report| self
            .0
            .apply(&request.type_name, prior, planned, report)
            .await);
        let identity = match &result {
            Some(new) => self.identity(&request.type_name, &new.state)?,
            None => held,
        };
        let (state, private) = match result {
            Some(new) => (
                self.encode_resource(&new.state, &request.type_name)?,
                new.private,
            ),
            None => (request.prior, request.private),
        };
        Ok(Response::new(proto::ApplyResponse {
            state,
            private,
            identity,
            diagnostics,
        }))
    }

    async fn move_resource_state(
        &self,
        request: Request<proto::MoveRequest>,
    ) -> RpcResult<proto::MoveResponse> {
        let request = request.into_inner();
        let (source, target) = (&request.source_type_name, &request.target_type_name);
        let state = stored(&request.stored)?;
        let (result, diagnostics) =
            call!(|report| self.0.move_state(source, target, &state, report));
        let Instance { state, private } = result.unwrap_or_default();
        Ok(Response::new(proto::MoveResponse {
            identity: self.identity(target, &state)?,
            state: self.encode_resource(&state, target)?,
            private,
            diagnostics,
        }))
    }

    async fn import_resource_state(
        &self,
        request: Request<proto::ImportRequest>,
    ) -> RpcResult<proto::ImportResponse> {
        let proto::ImportRequest {
            type_name,
            id,
            identity,
        } = request.into_inner();
        let identity = decode(&identity.unwrap_or_default().value)?;
        let id = if identity.is_null() {
            id
        } else {
            self.0.import_id(&type_name, &identity)
        };
        let (result, diagnostics) = call!(|report| self.0.import(&type_name, &id, report).await);
        let mut resources = Vec::new();
        if let Some(Instance { state, private }) = result.filter(|found| !found.state.is_null()) {
            let identity = self.identity(&type_name, &state)?;
            let state = self.encode_resource(&state, &type_name)?;
            resources.push(proto::import_response::Imported {
                type_name,
                state,
                private,
                identity,
            });
        }
        Ok(Response::new(proto::ImportResponse {
            resources,
            diagnostics,
        }))
    }

    async fn read_data_source(
        &self,
        request: Request<proto::ConfigRequest>,
    ) -> RpcResult<proto::StateResponse> {
        let request = request.into_inner();
        let config = decode(&request.config)?;
        let (state, diagnostics) = call!(|report| self
            .0
            .read_data_source(&request.type_name, config, report)
            .await);
        let state = encode(
            &state.unwrap_or_default(),
            &self.0.schemas().data_sources,
            &request.type_name,
        )?;
        Ok(Response::new(proto::StateResponse { state, diagnostics }))
    }

    async fn get_resource_identity_schemas(
        &self,
        _: Request<proto::Empty>,
    ) -> RpcResult<proto::IdentitySchemasResponse> {
        let schemas = self
            .0
            .identities()
            .iter()
            .map(|(name, schema)| (name.clone(), schema.into()))
            .collect();
        Ok(Response::new(proto::IdentitySchemasResponse { schemas }))
    }

    async fn upgrade_resource_identity(
        &self,
        request: Request<proto::UpgradeRequest>,
    ) -> RpcResult<proto::IdentityResponse> {
        let request = request.into_inner();
        Ok(Response::new(proto::IdentityResponse {
            identity: self.identity(&request.type_name, &stored(&request.stored)?)?,
        }))
    }

    async fn validate_list_resource_config(
        &self,
        request: Request<proto::ConfigRequest>,
    ) -> RpcResult<proto::DiagnosticsResponse> {
        let request = request.into_inner();
        let config = decode(&request.config)?;
        let (_, diagnostics) =
            call!(|report| self.0.validate_list(&request.type_name, &config, report));
        Ok(Response::new(proto::DiagnosticsResponse { diagnostics }))
    }

    type ListResourceStream = stream::Iter<std::vec::IntoIter<Result<proto::ListEvent, Status>>>;

    async fn list_resource(
        &self,
        request: Request<proto::ListRequest>,
    ) -> RpcResult<Self::ListResourceStream> {
        let proto::ListRequest {
            type_name,
            config,
            with_state,
            limit,
        } = request.into_inner();
        let schema = self.identity_schema(&type_name)?;
        let query = Query {
            config: decode(&config)?,
            limit: usize::try_from(limit).unwrap_or(usize::MAX),
        };
        let (found, mut diagnostics) =
            call!(|report| self.0.list(&type_name, &query, report).await);
        let mut events = Vec::new();
        for found in found.unwrap_or_default() {
            events.push(Ok(proto::ListEvent {
                identity: Some(schema.encode(&found.identity)?),
                display_name: found.display_name,
                state: if with_state {
                    self.encode_resource(&found.state, &type_name)?
                } else {
                    None
                },
                // Terraform stops reading at an event that has no identity, so the diagnostics go
                // with the first result.
                diagnostics: std::mem::take(&mut diagnostics),
            }));
        }
        events.extend((!diagnostics.is_empty()).then(|| {
            Ok(proto::ListEvent {
                diagnostics,
                ..Default::default()
            })
        }));
        Ok(Response::new(stream::iter(events)))
    }

    async fn get_functions(&self, _: Request<proto::Empty>) -> RpcResult<proto::FunctionsResponse> {
        Ok(Response::new(proto::FunctionsResponse {
            functions: self.functions(),
        }))
    }

    async fn call_function(
        &self,
        request: Request<proto::CallRequest>,
    ) -> RpcResult<proto::CallResponse> {
        let proto::CallRequest { name, arguments } = request.into_inner();
        let mut functions = self.0.functions().iter();
        let function = functions
            .find(|function| function.name == name)
            .ok_or_else(|| Status::not_found(format!("this provider has no function {name}")))?;
        let arguments = arguments.into_iter().map(|it| decode(&Some(it)));
        let arguments: Vec<Value> = arguments.collect::<Result<_, _>>()?;
        let (mut response, mut panics) = (proto::CallResponse::default(), Diagnostics::default());
        match guard(async { (function.call)(&arguments) }, &mut panics).await {
            Some(Ok(result)) => {
                let msgpack = msgpack::encode_plain(&result)?;
                response.result = Some(proto::DynamicValue { msgpack });
            }
            Some(Err(error)) => response.error = Some(error.into()),
            None => {
                let text = panics.into_errors().map(|panic| panic.detail).collect();
                let argument = None;
                response.error = Some(proto::call_response::Error { text, argument });
            }
        }
        Ok(Response::new(response))
    }

    async fn stop_provider(&self, _: Request<proto::Empty>) -> RpcResult<proto::Empty> {
        self.0.stop();
        Ok(Response::new(proto::Empty {}))
    }
}

#[cfg(test)]
mod tests {
    use super::proto::provider_server::Provider as _;
    use super::*;
    use crate::plugin::{Plan, Provider, Schemas, lazy};

    /// A provider with one type, `thing`, whose plans answer with `planned_private`.
    struct Fake {
        schemas: Schemas,
        planned_private: Option<Vec<u8>>,
    }

    impl Discovery for Fake {}

    impl Provider for Fake {
        fn schemas(&self) -> &Schemas {
            &self.schemas
        }
        fn validate_provider(&self, _: &Value, _: &mut Diagnostics) {}
        fn configure(&self, _: &Value, _: &mut Diagnostics) {}
        fn validate_resource(&self, _: &str, _: &Value, _: &mut Diagnostics) {}
        fn validate_data_source(&self, _: &str, _: &Value, _: &mut Diagnostics) {}
        fn stop(&self) {}

        async fn read(&self, _: &str, prior: Instance, _: &mut Diagnostics) -> Instance {
            prior
        }

        async fn plan(
            &self,
            _: &str,
            _: &Instance,
            _: &Value,
            proposed: Value,
            report: &mut Diagnostics,
        ) -> Plan {
            if proposed.is_null() {
                report.warning(Path::default(), "Planned a destroy", "");
            }
            Plan {
                state: proposed,
                replace: Vec::new(),
                private: self.planned_private.clone(),
            }
        }

        async fn apply(
            &self,
            _: &str,
            prior: Instance,
            planned: Value,
            _: &mut Diagnostics,
        ) -> Instance {
            Instance {
                state: planned,
                private: prior.private,
            }
        }

        async fn import(&self, _: &str, _: &str, _: &mut Diagnostics) -> Instance {
            Instance::default()
        }

        async fn read_data_source(&self, _: &str, config: Value, _: &mut Diagnostics) -> Value {
            config
        }
    }

    fn service(planned_private: Option<&str>) -> Service<Fake> {
        let mut schemas = Schemas::default();
        schemas
            .resources
            .insert("thing".into(), lazy(Schema::default));
        Service(Arc::new(Fake {
            schemas,
            planned_private: planned_private.map(Into::into),
        }))
    }

    fn thing() -> Value {
        Value::Object(BTreeMap::new())
    }

    /// Plans to turn an existing `thing`, whose private data is `prior`, into `proposed`.
    async fn plan(service: &Service<Fake>, proposed: &Value) -> proto::PlanResponse {
        let wire = |value| service.encode_resource(value, "thing").unwrap();
        let request = proto::PlanRequest {
            type_name: "thing".into(),
            prior: wire(&thing()),
            proposed: wire(proposed),
            config: wire(proposed),
            private: b"prior".to_vec(),
            identity: None,
        };
        let response = service.plan_resource_change(Request::new(request)).await;
        response.unwrap().into_inner()
    }

    #[tokio::test]
    async fn a_destroy_is_planned_by_the_provider() {
        let service = service(None);
        let schema = service.get_provider_schema(Request::new(proto::Empty {}));
        let capabilities = schema.await.unwrap().into_inner().capabilities;
        assert!(capabilities.unwrap().plan_destroy);

        let planned = plan(&service, &Value::Null).await;
        assert_eq!(planned.diagnostics[0].summary, "Planned a destroy");
        assert_eq!(decode(&planned.planned).unwrap(), Value::Null);
    }

    #[tokio::test]
    async fn the_planned_private_data_reaches_the_apply() {
        let cases = [(None, "prior"), (Some("new"), "new"), (Some(""), "")];
        for (planned_private, expected) in cases {
            for proposed in [thing(), Value::Null] {
                let service = service(planned_private);
                let planned = plan(&service, &proposed).await;
                let request = proto::ApplyRequest {
                    type_name: "thing".into(),
                    prior: service.encode_resource(&thing(), "thing").unwrap(),
                    planned: planned.planned,
                    private: planned.private,
                    ..Default::default()
                };
                let applied = service.apply_resource_change(Request::new(request)).await;
                assert_eq!(applied.unwrap().get_ref().private, expected.as_bytes());
            }
        }
    }

    #[tokio::test]
    async fn a_panic_becomes_a_diagnostic_after_the_earlier_ones() {
        let (result, diagnostics) = call!(|report| {
            report.warning(Path::to("name"), "Earlier", "");
            assert!(report.has_errors(), "out of {}", "range");
        });
        assert_eq!(result, None);
        assert_eq!(diagnostics.len(), 2);
        assert_eq!(
            diagnostics[1].severity(),
            proto::diagnostic::Severity::Error
        );
        assert!(diagnostics[1].detail.contains("out of range"));
    }
}
