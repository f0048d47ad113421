//! The structured configuration endpoints, at the paths that the catalog gives for the connected
//! API.

use reqwest::Method;
use serde_json::Value as Json;

use super::configuration::within;
use super::{Client, Error, Fields, Request, Transaction};
use crate::catalog::{Kind, Layout};
use crate::config::SectionId;

/// All objects of one kind, or those in one section.
#[derive(Clone, Copy)]
pub struct Collection<'a> {
    /// What they are.
    pub kind: &'a Kind,
    /// The section that lines stand in.
    pub parent: Option<&'a SectionId>,
}

impl Client {
    async fn locate(
        &self,
        method: Method,
        of: Collection<'_>,
        item: Option<&str>,
        transaction: Option<&Transaction>,
    ) -> Result<Request, Error> {
        let api = self.line().await?;
        let missing = || Error::Api {
            status: 404,
            message: format!("version {api} has no {}", of.kind.name),
        };
        let endpoint = of.kind.endpoint(api).ok_or_else(missing)?;
        let (keyword, name) = of
            .parent
            .map_or(("", ""), |parent| (&parent.keyword, &parent.name));
        let fill = |word: &str| match (word, keyword) {
            ("{parent}", _) => name.to_owned(),
            ("{parents}", "defaults" | "peers" | "global") | ("{type}", "fcgi-app") => {
                keyword.to_owned()
            }
            ("{parents}", _) => keyword.replace('-', "_") + "s",
            ("{type}", _) => keyword.replace('-', "_"),
            _ => word.to_owned(),
        };
        let (path, query) = endpoint.split_once('?').unwrap_or((endpoint, ""));
        let mut request = Request::new(method, &["configuration"]);
        // `global` has no name.
        request.path.extend(
            path.split('/')
                .map(fill)
                .chain(item.map(str::to_owned))
                .filter(|segment| !segment.is_empty()),
        );
        request.query.extend(
            query
                .split('&')
                .filter_map(|pair| pair.split_once('='))
                .map(|(key, value)| (key, fill(value))),
        );
        Ok(within(request, transaction))
    }

    async fn write(&self, mut request: Request, body: Json) -> Result<(), Error> {
        request.body = Some(("application/json", body.to_string()));
        self.send(request).await.map(drop)
    }

    /// The objects of a collection, without their children: in the API's memory, or as a
    /// transaction has them.
    pub async fn objects(
        &self,
        of: Collection<'_>,
        transaction: Option<&Transaction>,
    ) -> Result<Vec<Fields>, Error> {
        if of.kind.layout == Layout::Singleton {
            return Ok(vec![self.object(of, "", transaction).await?]);
        }
        let reply = self
            .send(self.locate(Method::GET, of, None, transaction).await?)
            .await?;
        Ok(self.unwrap::<Option<_>>(&reply).await?.unwrap_or_default())
    }

    /// One object. A singleton that the file lacks is empty.
    pub async fn object(
        &self,
        of: Collection<'_>,
        name: &str,
        transaction: Option<&Transaction>,
    ) -> Result<Fields, Error> {
        let mut object: Fields = match self
            .send(
                self.locate(Method::GET, of, Some(name), transaction)
                    .await?,
            )
            .await
        {
            Err(error) if error.is_not_found() && of.kind.layout == Layout::Singleton => {
                Fields::new()
            }
            reply => self.unwrap::<Option<_>>(&reply?).await?.unwrap_or_default(),
        };
        of.kind.to_catalog(self.line().await?, &mut object);
        Ok(object)
    }

    /// Writes an object's own fields into a transaction: over the object `existing`, or as a new
    /// one. Where the API has no PUT, a section loses its children in that transaction.
    pub async fn stage(
        &self,
        of: Collection<'_>,
        existing: Option<&str>,
        mut object: Fields,
        transaction: &Transaction,
    ) -> Result<(), Error> {
        let api = self.line().await?;
        of.kind.to_api(api, &mut object);
        let (method, item) = match existing {
            Some(name) if of.kind.has_put => (Method::PUT, Some(name)),
            Some(name) => {
                self.send(
                    self.locate(Method::DELETE, of, Some(name), Some(transaction))
                        .await?,
                )
                .await?;
                (Method::POST, None)
            }
            None if of.kind.is_created_by_put(api) => (Method::PUT, None),
            None => (Method::POST, None),
        };
        self.write(
            self.locate(method, of, item, Some(transaction)).await?,
            object.into(),
        )
        .await
    }

    /// Replaces a list of ordered lines in a transaction.
    pub async fn stage_list(
        &self,
        of: Collection<'_>,
        objects: Vec<Fields>,
        transaction: &Transaction,
    ) -> Result<(), Error> {
        let within = Some(transaction);
        if !of.kind.has_put || self.is_v2().await? {
            for _ in self.objects(of, within).await? {
                self.send(self.locate(Method::DELETE, of, Some("0"), within).await?)
                    .await?;
            }
        }
        self.stage_new_list(of, objects, transaction).await
    }

    /// The same for a list that is known to be empty.
    pub async fn stage_new_list(
        &self,
        of: Collection<'_>,
        objects: Vec<Fields>,
        transaction: &Transaction,
    ) -> Result<(), Error> {
        let (within, is_v2) = (Some(transaction), self.is_v2().await?);
        if of.kind.has_put && !is_v2 {
            return self
                .write(
                    self.locate(Method::PUT, of, None, within).await?,
                    objects.into(),
                )
                .await;
        }
        for (index, mut object) in objects.into_iter().enumerate() {
            object.extend(is_v2.then(|| ("index".into(), index.into())));
            self.write(
                self.locate(Method::POST, of, None, within).await?,
                object.into(),
            )
            .await?;
        }
        Ok(())
    }
}
