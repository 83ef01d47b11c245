"""Finding jobs and audit entries, as plain records for a table or JSON."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, func, select, union
from sqlalchemy.orm import Session, selectinload

from dicom_io.errors import HilumError
from dicom_io.identity import identity_in
from node.records import AuditEntry, Delivery, Job, Revoked, Series
from node.withdrawal import to_delete_by_hand

Entry = dict[str, Any]


def get_job(session: Session, job_id: int) -> Job:
    if job := session.get(Job, job_id):
        return job
    raise HilumError(f"There is no job {job_id}.")


def with_accession(number: str) -> ColumnElement[bool]:
    return _filed_under(Series.accession_number == number.strip(), "00080050", number)


def of_patient(patient_id: str) -> ColumnElement[bool]:
    return _filed_under(Series.patient_id == patient_id.strip(), "00100020", patient_id)


def in_state(status: str) -> ColumnElement[bool]:
    """The job's own, or that of any of its deliveries."""
    return (Job.status == status) | Job.id.in_(select(Delivery.job_id).filter_by(status=status))


def _filed_under(series: ColumnElement[bool], tag: str, value: str) -> ColumnElement[bool]:
    """A withdrawn result lies under the patient that its series had then."""
    filed = func.json_extract(Job.filing, f'$."{tag}".Value[0]') == value.strip()
    then = select(Job.id).where(Job.status == Revoked.WITHDRAWN, filed)
    now = select(Job.id).join(Series).where(series)
    return Job.id.in_(union(then.correlate(None), now.correlate(None)))


def find_jobs(
    session: Session, accession: str | None, patient_id: str | None, status: str | None, limit: int
) -> list[Entry]:
    """The newest first."""
    jobs = select(Job).options(selectinload(Job.deliveries))
    if accession is not None:
        jobs = jobs.where(with_accession(accession))
    if patient_id is not None:
        jobs = jobs.where(of_patient(patient_id))
    if status:
        jobs = jobs.where(in_state(status))
    return [describe(job) for job in session.scalars(jobs.order_by(Job.id.desc()).limit(limit))]


def find_audit(session: Session, job_id: int | None, limit: int) -> list[Entry]:
    """The last entries, oldest first: all of them, or those of one job's series."""
    entries = select(AuditEntry).order_by(AuditEntry.id.desc()).limit(limit)
    if job_id is not None:
        entries = entries.filter_by(series_id=get_job(session, job_id).series_id)
    return [
        {
            "at": _moment(entry.at),
            "actor": entry.actor,
            "action": entry.action,
            "job": entry.job_id,
            "series_instance_uid": entry.series.series_instance_uid,
            "detail": entry.detail,
        }
        for entry in reversed(session.scalars(entries).all())
    ]


def describe(job: Job) -> Entry:
    series = job.series
    filed = identity_in(job.filing) if job.filing else {}
    return {
        "id": job.id,
        "created_at": _moment(job.created_at),
        "finished_at": _moment(job.finished_at),
        "patient_id": filed.get("PatientID", series.patient_id),
        "accession_number": filed.get("AccessionNumber", series.accession_number),
        "study_instance_uid": filed.get("StudyInstanceUID", series.study_instance_uid),
        "series_instance_uid": series.series_instance_uid,
        "sender": ", ".join(series.senders),
        "route": job.route or None,
        "model": job.model,
        "status": job.status,
        "reason": job.reason,
        "stage_seconds": job.stage_seconds,
        "deliveries": [
            _object(delivery)
            | {
                "status": delivery.status,
                "reason": delivery.reason,
                "stored_at": _moment(delivery.stored_at),
            }
            for delivery in job.deliveries
        ],
        "to_delete_by_hand": [_object(delivery) for delivery in to_delete_by_hand(job)],
    }


def _object(delivery: Delivery) -> Entry:
    return {
        "peer": delivery.peer,
        "kind": delivery.kind,
        "series_instance_uid": delivery.uids.get("series"),
        "sop_instance_uid": delivery.uids.get("instance"),
    }


def _moment(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
