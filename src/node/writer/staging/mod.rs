//! Has the API turn fields into lines, in a transaction that is then thrown away.

mod objects;
mod refusal;
mod rules;

pub use self::objects::unreadable;
use super::job::Job;
use crate::config::edit::{Rendering, rendering_for};
use crate::config::{Document, Image};
use crate::node::error::Error;
use crate::node::publisher::Base;
use crate::node::recovery::ChangeId;
use crate::node::retry::RetryingClient;
use crate::node::transactions;

/// Gives each job the renderings that it lacks. The result names the jobs that the API refuses.
pub async fn render(
    api: &RetryingClient,
    base: &Base,
    jobs: Vec<&mut Job>,
) -> Result<Vec<(ChangeId, Error)>, Error> {
    render_ahead(api, base, None, jobs).await
}

/// Does the same for a base that is ahead of the file `in_api`, and so may have more sections.
pub async fn render_ahead(
    api: &RetryingClient,
    base: &Base,
    in_api: Option<&Document>,
    mut jobs: Vec<&mut Job>,
) -> Result<Vec<(ChangeId, Error)>, Error> {
    let file = &base.document;
    let (mut tasks, mut groups) = (Vec::new(), Vec::new());
    for (at, job) in jobs.iter().enumerate() {
        for change in job
            .changes()
            .iter()
            .filter(|change| rendering_for(&job.renderings, change, file).is_none())
        {
            tasks.extend(objects::Task::new(at, change, file));
            groups.extend(rules::Group::new(at, change));
        }
    }
    objects::put_off_orphans(&mut tasks);
    if tasks.is_empty() && groups.is_empty() {
        return Ok(Vec::new());
    }

    let transaction = api.client.begin(base.version).await?;
    // The API allows one request at a time in a transaction.
    let rendered = async {
        if let Some(in_api) = in_api {
            objects::add_needed_sections(&api.client, &transaction, &tasks, file, in_api).await?;
        }
        let mut images = objects::render(&api.client, &transaction, &mut tasks).await?;
        images.extend(rules::render(&api.client, &transaction, &groups).await?);
        Ok::<_, Error>(images)
    };
    let rendered = rendered.await;
    transactions::discard(api, &transaction).await;

    let of_objects = tasks
        .into_iter()
        .map(|task| (task.job, task.key.place.clone(), task.before));
    let of_rules = groups
        .iter()
        .map(|group| (group.job, group.place.clone(), Image::new()));
    let requests: Vec<_> = of_objects.chain(of_rules).collect();
    let mut refused = Vec::new();
    for ((at, place, before), result) in requests.into_iter().zip(rendered?) {
        let Some(job) = jobs.get_mut(at) else {
            continue;
        };
        match result {
            Ok(after) => drop(job.renderings.insert(place, Rendering { before, after })),
            Err(error) => refused.push((job.id, error)),
        }
    }
    Ok(refused)
}
