FROM trainshed:0.3.0-cpu
COPY --chmod=444 own_job.py /job.py
ENV TRAINSHED_JOB=/job.py
